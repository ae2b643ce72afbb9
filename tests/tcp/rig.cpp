#include "tcp/rig.hpp"

#include <poll.h>

#include <array>

namespace longarm::fabric::tcp::test {

Memory pattern(std::size_t size, unsigned seed) {
  constexpr std::size_t period = 4099;  // A prime, so that no misplaced frame or page matches.
  Memory memory(size);
  for (std::size_t at = 0; at < std::min(size, period); ++at) {
    seed = seed * 1664525 + 1013904223;
    memory[at] = static_cast<std::byte>(seed >> 24U);
  }
  for (std::size_t at = period; at < size; at += period) {
    std::copy_n(memory.data(), std::min(period, size - at), memory.data() + at);
  }
  return memory;
}

WorkRequest transfer(Opcode opcode, Bytes local, std::uint32_t key, std::uint64_t address) {
  return {.opcode = opcode,
          .length = static_cast<std::uint32_t>(local.size()),
          .local = local.data(),
          .remote_key = key,
          .remote_address = address};
}

void End::send(std::string text) const {
  WorkRequest request = transfer(Opcode::send, text, 0, 0);
  request.copied = true;
  post(request);
}

void Rig::listen_on(std::string_view host) {
  listener = manager->listen(*HostAndPort::parse(host, 0).numeric(), [this](std::unique_ptr<ConnectRequest> incoming) {
    requests.push_back(std::move(incoming));
  });
}

Rig::Rig() {
  listen_on("127.0.0.1");
  device = listener->device();
  queue = device->create_completion_queue(1024);
  receives = device->create_receive_queue(*queue, receive_count);
  for (std::uint32_t id = 0; id < receive_count; ++id) post_receive(id);
}

void Rig::post_receive(std::uint32_t id) {
  const Receive receive{.data = &receive_memory_[id * receive_size], .length = receive_size, .id = id};
  receives->post({&receive, 1});
}

void Rig::handle(const Completion& completion) {
  if (completion.kind == Completion::Kind::discarded) {
    discarded.push_back(completion.receive_id);
    return post_receive(completion.receive_id);
  }
  End& end = *static_cast<End*>(completion.owner);
  EXPECT_FALSE(end.closed) << "a completion came after `closed`";
  if (completion.kind == Completion::Kind::received) {
    end.messages.emplace_back(
        ConstBytes(&receive_memory_[completion.receive_id * receive_size], completion.length).text());
    post_receive(completion.receive_id);
  } else if (completion.kind == Completion::Kind::established) {
    end.established = true;
    end.pair->start(read_depth, peer_autonomous);
  } else if (completion.kind == Completion::Kind::batch) {
    ++end.batches;
  } else {
    end.closed = true;
  }
}

void Rig::step() {
  std::array<Completion, 16> completions;
  const std::size_t count = queue->poll(completions);
  for (const Completion& completion : std::span(completions).first(count)) handle(completion);

  const bool idle = count == 0 && !queue->was_busy() && queue->arm();
  std::array waits{pollfd{manager->fd(), POLLIN, 0}, pollfd{queue->fd(), POLLIN, 0}};
  ASSERT_GE(::poll(waits.data(), waits.size(), idle ? 2 : 0), 0);
  if (waits[0].revents != 0) manager->service();
  if (waits[1].revents != 0) queue->service();
}

void Rig::run_until(const std::function<bool()>& done, std::chrono::milliseconds limit) {
  for (const TimePoint deadline = Clock::now() + limit; !done(); step()) {
    if (Clock::now() > deadline) throw std::runtime_error("what the test waited for never happened");
  }
}

void Rig::run_for(std::chrono::milliseconds time) {
  for (const TimePoint end = Clock::now() + time; Clock::now() < end;) step();
}

QueuePairConfig Rig::config_for(End& end) {
  return {.completions = queue.get(),
          .shared_receives = receives.get(),
          .send_slots = 1024,
          .initiator_depth = read_depth,
          .responder_depth = read_depth,
          .owner = &end};
}

End& Rig::dial(const SocketAddress& address, ConstBytes data) {
  bool found = false;
  const auto route = manager->find_route(address, [&](const Error* error) { found = error == nullptr; });
  while (!found) manager->service();
  End& end = ends.emplace_back();
  end.pair = route->connect(config_for(end), data);
  return end;
}

std::unique_ptr<ConnectRequest> Rig::next_request() {
  run_until([&] { return !requests.empty(); });
  auto incoming = std::move(requests.front());
  requests.pop_front();
  return incoming;
}

End& Rig::accept(ConstBytes data) {
  End& end = ends.emplace_back();
  end.pair = next_request()->accept(config_for(end), data);
  end.pair->start(read_depth, peer_autonomous);
  return end;
}

std::pair<End&, End&> Rig::connect() {
  End& client = dial(listener->address());
  End& server = accept();
  run_until([&] { return client.established; });
  return {client, server};
}

void Rig::complete(End& end, const WorkRequest& request) {
  const std::size_t before = end.batches;
  end.post(request);
  run_until([&] { return end.batches > before || end.closed; });
}

}  // namespace longarm::fabric::tcp::test
