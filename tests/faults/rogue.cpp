#include "faults/rogue.hpp"

#include <poll.h>

#include <cstring>

#include "base/random.hpp"
#include "support/checks.hpp"
#include "support/relay.hpp"

namespace longarm::test {

Rogue::Rogue(Transport transport, std::function<void()> meanwhile)
    : meanwhile_(std::move(meanwhile)),
      arena_((receive_count + slots) * wire::max_message_size + transfer_space),
      fabric_(transport == Transport::tcp ? fabric::open_tcp() : fabric::rdma_opener()(std::make_shared<ThreadPool>())),
      manager_(fabric_->create_manager([](const auto&, fabric::DeviceEvent) {})) {}

fabric::QueuePairConfig Rogue::prepare(std::shared_ptr<fabric::Device> device) {
  pair_.reset();
  established_ = closed_ = false;
  posted_ = done_ = 0;
  heard_.clear();
  if (!device_) {
    device_ = std::move(device);
    registration_ = device_->register_memory(arena_, {.local_write = true, .read_sink = true});
    if (!registration_) throw std::runtime_error("the rogue cannot register its memory");
    completions_ = device_->create_completion_queue(2 * (slots + receive_count));
    for (std::uint32_t id = 0; id < receive_count; ++id) {
      receives_.push_back(
          {&arena_[id * wire::max_message_size], wire::max_message_size, registration_->local_key(), id});
    }
  }
  return {.completions = completions_.get(),
          .send_slots = slots,
          .receive_slots = receive_count,
          .receives = receives_,
          .initiator_depth = 16,
          .responder_depth = 16,
          .owner = this};
}

std::optional<wire::Answer> Rogue::knock(const std::string& address, ConstBytes hello) {
  bool found = false;
  const auto route = manager_->find_route(numeric_address(address), [&](const Error* error) { found = !error; });
  run_until([&] { return found; });
  const fabric::QueuePairConfig config = prepare(route->device());
  pair_ = route->connect(config, hello);
  run_until([&] { return established_ || closed_; });
  if (!wire::peer_version(pair_->peer_data())) return std::nullopt;
  const wire::Answer answer = wire::Answer::decode(pair_->peer_data());
  if (established_) pair_->start(answer.read_depth, answer.autonomous);
  return answer;
}

std::optional<wire::Answer> Rogue::knock(const std::string& address, wire::Hello hello) {
  hello.read_depth = hello.served_depth = 16;
  return knock(address, hello.encode());
}

void Rogue::enter(const std::string& address, std::string_view token) {
  wire::Hello hello{.read_depth = 16, .served_depth = 16};
  if (!token.empty()) {
    const wire::Secret secret(token);
    hello.stage = wire::Hello::Stage::first;
    const std::uint64_t fresh = random_id();
    std::memcpy(hello.nonce.data(), &fresh, sizeof fresh);
    hello.proof = secret.hint(hello.nonce);
    const wire::Answer challenge = knock(address, hello).value();
    hello.stage = wire::Hello::Stage::proving;
    hello.challenge = challenge.value;
    hello.proof = secret.prove(hello, challenge.server_id);
  }
  if (knock(address, hello).value().verdict != wire::Answer::Verdict::welcome)
    throw std::runtime_error("the rogue was refused");
}

wire::OpenReply Rogue::open(const std::string& address, std::string_view region, std::string_view token) {
  enter(address, token);
  send(encoded({.type = wire::MessageType::open, .id = 1}, wire::OpenRequest{.name = region}));
  wire::OpenReply reply = hear().value().as<wire::OpenReply>();
  reply.digest = {};
  return reply;
}

std::string Rogue::listen(const std::string& address) {
  listener_ = manager_->listen(numeric_address(address), [this](std::unique_ptr<fabric::ConnectRequest> caller) {
    callers_.push_back(std::move(caller));
  });
  return listener_->address().to_string();
}

std::unique_ptr<fabric::ConnectRequest> Rogue::next_caller() {
  run_until([&] { return !callers_.empty(); });
  std::unique_ptr<fabric::ConnectRequest> caller = std::move(callers_.front());
  callers_.pop_front();
  return caller;
}

void Rogue::welcome(fabric::ConnectRequest& caller) {
  const wire::Hello hello = wire::Hello::decode(caller.data());
  const wire::Answer answer{.autonomous = caller.device()->capabilities().autonomous,
                            .server_id = 1,
                            .connection_id = 1,
                            .value = transfer_space};
  const fabric::QueuePairConfig config = prepare(caller.device());
  pair_ = caller.accept(config, answer.encode());
  pair_->start(answer.server_read_depth, hello.autonomous);
}

void Rogue::post(const fabric::WorkRequest& request) {
  ++posted_;
  pair_->post({&request, 1}, request.opcode == fabric::Opcode::write);
}

void Rogue::send(ConstBytes message) {
  run_until([&] { return closed_ || (posted_ - done_ + 1) * (1 + fabric::batch_overhead) <= slots; });
  if (closed_) return;
  std::byte* const buffer = &arena_[(receive_count + posted_ % slots) * wire::max_message_size];
  std::copy(message.begin(), message.end(), buffer);
  post({.opcode = fabric::Opcode::send,
        .length = static_cast<std::uint32_t>(message.size()),
        .local = buffer,
        .local_key = registration_->local_key()});
}

std::optional<Heard> Rogue::hear() {
  run_until([&] { return closed_ || has_heard(); });
  if (!has_heard()) return std::nullopt;
  wire::Reader in(heard_.front());
  Heard heard{wire::Header::decode(in), heard_.front().substr(wire::Header::size)};
  heard_.pop_front();
  return heard;
}

void Rogue::post(fabric::Opcode opcode, const wire::Span& remote) {
  post({.opcode = opcode,
        .length = remote.length,
        .local = memory().data(),
        .local_key = registration_->local_key(),
        .remote_key = remote.key,
        .remote_address = remote.address});
}

bool Rogue::transfer(fabric::Opcode opcode, const wire::Span& remote) {
  post(opcode, remote);
  run_until([&] { return closed_ || done_ == posted_; });
  return done_ == posted_;
}

bool Rogue::poll() {
  using Kind = fabric::Completion::Kind;
  std::array<fabric::Completion, 16> polled;
  const std::size_t count = completions_ ? completions_->poll(polled) : 0;
  for (const fabric::Completion& completion : std::span(polled).first(count)) {
    established_ |= completion.kind == Kind::established;
    closed_ |= completion.kind == Kind::closed;
    if (completion.kind == Kind::batch) ++done_;
    if (completion.kind != Kind::received) continue;
    const fabric::Receive& receive = receives_.at(completion.receive_id);
    heard_.emplace_back(ConstBytes(receive.data, completion.length).text());
    pair_->post_receive(receive);
  }
  return count > 0;
}

void Rogue::run_until(const std::function<bool()>& condition) {
  const TimePoint deadline = Clock::now() + 15s;
  while (!condition()) {
    if (Clock::now() > deadline) throw std::runtime_error("the rogue waited in vain");
    if (meanwhile_) meanwhile_();
    if (poll() || (completions_ && !completions_->arm())) continue;
    std::array watched{pollfd{manager_->fd(), POLLIN, 0}, pollfd{completions_ ? completions_->fd() : -1, POLLIN, 0}};
    ::poll(watched.data(), watched.size(), 1);
    if (watched[0].revents != 0) manager_->service();
    if (watched[1].revents != 0) completions_->service();
  }
}

void Rogue::poll_until(const std::function<bool()>& condition) {
  for (int polls = 0; polls < 15; ++polls) {
    completions_->service();
    poll();
    if (eventually(condition, 1s)) return;
  }
  throw std::runtime_error("the rogue waited in vain");
}

}  // namespace longarm::test
