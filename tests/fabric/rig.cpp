#include "fabric/rig.hpp"

#include <poll.h>

#include <algorithm>
#include <cstring>

#include "base/error.hpp"
#include "base/settings.hpp"

namespace longarm::fabric::contract {
namespace {

Receive receive_in(const Block& inbox, std::uint32_t id) {
  return {inbox.bytes().data() + id * message_size, message_size, inbox.registration->local_key(), id};
}

std::uint64_t word_at(unsigned seed, std::size_t offset) { return (offset + 1) * 0x9E3779B97F4A7C15U * seed; }

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string("gave up waiting for ") + what);
}

}  // namespace

bool on_a_device() { return !environment("LONGARM_TEST_ADDRESS").empty(); }

SocketAddress test_address() {
  return HostAndPort::parse(on_a_device() ? environment("LONGARM_TEST_ADDRESS") : "127.0.0.1", 0).resolve().front();
}

std::shared_ptr<Fabric> open_fabric() {
  return on_a_device() ? open_verbs(std::make_shared<ThreadPool>()) : open_tcp();
}

Block::Block(Device& device, std::size_t size, Rights rights)
    : mapping(Mapping::anonymous(size)), registration(device.register_memory(bytes(), rights)) {
  if (!registration) throw std::runtime_error("no room to register memory");
}

void Block::fill(unsigned seed) const {
  const Bytes all = bytes();
  auto* words = reinterpret_cast<std::uint64_t*>(all.data());
  for (std::size_t i = 0, count = all.size() / 8; i < count; ++i) words[i] = word_at(seed, i);
}

bool Block::holds(unsigned seed) const {
  const Bytes all = bytes();
  const auto* words = reinterpret_cast<const std::uint64_t*>(all.data());
  // Backwards, as the end of a transfer arrives last.
  for (std::size_t i = all.size() / 8; i-- > 0;) {
    if (words[i] != word_at(seed, i)) return false;
  }
  return true;
}

WorkRequest transfer(Opcode opcode, const Block& local, Target remote, std::uint32_t offset, std::uint32_t length) {
  return {.opcode = opcode,
          .length = length != 0 ? length : static_cast<std::uint32_t>(local.bytes().size()),
          .local = local.bytes().data() + offset,
          .local_key = local.registration->local_key(),
          .remote_key = remote.key,
          .remote_address = remote.address + offset};
}

WorkRequest copied_send(std::string_view text) {
  return {.opcode = Opcode::send,
          .copied = true,
          .length = static_cast<std::uint32_t>(text.size()),
          .local = reinterpret_cast<std::byte*>(const_cast<char*>(text.data()))};
}

End::End() : manager(fabric->create_manager([](const std::shared_ptr<Device>&, DeviceEvent) {})) {}

void End::open_queues(const std::shared_ptr<Device>& found) {
  if (device) return;
  device = found;
  queue = device->create_completion_queue(1024);
}

void End::share_receives() {
  shared_inbox.emplace(*device, shared_receives * message_size, Rights{.local_write = true});
  shared = device->create_receive_queue(*queue, shared_receives);
  std::vector<Receive> all;
  all.reserve(shared_receives);
  for (std::uint32_t id = 0; id < shared_receives; ++id) all.push_back(receive_in(*shared_inbox, id));
  shared->post(all);
}

std::pair<Side&, QueuePairConfig> End::add_side() {
  Side& side = sides.emplace_back();
  first_receives.clear();
  if (!shared) {
    side.inbox.emplace(*device, receives_per_pair * message_size, Rights{.local_write = true});
    for (std::uint32_t id = 0; id < receives_per_pair; ++id) first_receives.push_back(receive_in(*side.inbox, id));
  }
  return {side,
          {.completions = queue.get(),
           .shared_receives = shared.get(),
           .send_slots = send_slots,
           .receive_slots = shared ? 0 : receives_per_pair,
           .receives = first_receives,
           .initiator_depth = read_depth,
           .responder_depth = read_depth,
           .owner = &side}};
}

bool End::poll() {
  std::array<Completion, 7> polled;
  const std::size_t count = queue->poll(polled);
  for (const Completion& done : std::span(polled).first(count)) {
    using enum Completion::Kind;
    auto* side = static_cast<Side*>(done.owner);
    if (done.kind != discarded) {
      EXPECT_TRUE(side->pair) << "a completion came for a queue pair that is gone";
      EXPECT_EQ(side->closed, 0U) << "a completion came after `closed`";
    }
    if (done.kind == batch) ++side->batches;
    if (done.kind == closed) ++side->closed;
    if (done.kind == established) {
      ++side->established;
      side->pair->start(read_depth, device->capabilities().autonomous);
    }
    if (done.kind != received && done.kind != discarded) continue;
    const Receive room = receive_in(shared ? *shared_inbox : *side->inbox, done.receive_id);
    if (done.kind == received) side->messages.emplace_back(ConstBytes(room.data, done.length).text());
    shared ? shared->post({&room, 1}) : side->pair->post_receive(room);
    shared_used += shared ? 1 : 0;
  }
  return count > 0;
}

Rig::Rig() {
  listener = server.manager->listen(test_address(), [this](auto incoming) { requests.push_back(std::move(incoming)); });
  server.open_queues(listener->device());
}

bool Rig::run_until(const std::function<bool()>& done, std::chrono::milliseconds limit) {
  const TimePoint deadline = Clock::now() + limit;
  const std::array ends{&server, &client};
  while (!done()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    if (left <= 0ms) return false;
    bool busy = false;
    std::array<pollfd, 4> watched{};
    for (std::size_t i = 0; i < ends.size(); ++i) {
      End& end = *ends[i];
      const bool has_queue = end.queue && !end.away;
      if (has_queue && (end.poll() || !end.queue->arm())) busy = true;
      watched[2 * i] = {end.manager && !end.away ? end.manager->fd() : -1, POLLIN, 0};
      watched[2 * i + 1] = {has_queue ? end.queue->fd() : -1, POLLIN, 0};
    }
    if (done()) break;
    check(::poll(watched.data(), watched.size(), busy ? 0 : static_cast<int>(left.count())), "wait");
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (watched[2 * i].revents != 0) ends[i]->manager->service();
      if (watched[2 * i + 1].revents == 0) continue;
      ends[i]->queue->service();
      ++ends[i]->wakeups;
    }
  }
  return true;
}

void Rig::run_for(std::chrono::milliseconds time) {
  EXPECT_FALSE(run_until([] { return false; }, time));
}

Side& Rig::dial(const SocketAddress& address, ConstBytes data) {
  bool found = false;
  const auto route = client.manager->find_route(address, [&](const Error* error) {
    if (error != nullptr) throw *error;
    found = true;
  });
  require(run_until([&] { return found; }), "a route");
  client.open_queues(route->device());
  EXPECT_EQ(route->device(), client.device);
  auto [side, config] = client.add_side();
  side.pair = route->connect(config, data);
  return side;
}

std::unique_ptr<ConnectRequest> Rig::next_request() {
  require(run_until([&] { return !requests.empty(); }), "a connection request");
  auto incoming = std::move(requests.front());
  requests.pop_front();
  return incoming;
}

Side& Rig::answer(ConnectRequest& incoming, ConstBytes data) {
  auto [side, config] = server.add_side();
  side.pair = incoming.accept(config, data);
  side.pair->start(read_depth, server.device->capabilities().autonomous);
  return side;
}

Rig::Link Rig::connect() {
  Side& near = dial(listener->address());
  Side& far = answer(*next_request());
  require(run_until([&] { return near.established > 0; }), "`established`");
  // On iWARP the accepting side may speak only after it has heard.
  near.post({copied_send("hello")});
  require(run_until([&] { return near.batches > 0 && !far.messages.empty(); }), "the first message");
  near.batches = 0;
  far.messages.clear();
  return {near, far};
}

testing::AssertionResult Rig::carry_out(Side& side, std::initializer_list<WorkRequest> batch, bool confirm_writes) {
  const unsigned before = side.batches;
  side.post(batch, confirm_writes);
  require(run_until([&] { return side.batches > before || side.closed > 0; }), "a batch");
  if (side.batches > before) return testing::AssertionSuccess();
  return testing::AssertionFailure() << side.pair->close_reason().detail;
}

}  // namespace longarm::fabric::contract
