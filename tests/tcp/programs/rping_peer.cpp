// Either end of rdma-core's `rping`, on the tcp fabric.
// Usage: rping_peer server ADDRESS:PORT               Serves one client, and prints each text that it sends.
//        rping_peer client ADDRESS:PORT ROUNDS SIZE   Checks that each text comes back.

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "fabric/fabric.hpp"
#include "fabric/tcp/frame.hpp"

namespace {

using namespace longarm;
using namespace longarm::fabric;
using tcp::load;
using tcp::store;

/// Every message has this size: address, key and length.
using Advert = std::array<std::byte, 16>;

void await_readable(int fd) {
  pollfd wait{fd, POLLIN, 0};
  if (check(poll(&wait, 1, 30'000), "wait") == 0) fail(Errc::timed_out, "nothing happened for 30 s");
}

class Pinger {
 public:
  void serve(const SocketAddress& address) {
    std::unique_ptr<ConnectRequest> incoming;
    const auto listener =
        manager_->listen(address, [&](std::unique_ptr<ConnectRequest> given) { incoming = std::move(given); });
    while (!incoming) service_manager();
    pair_ = incoming->accept(prepare(incoming->device()), {});
    pair_->start(1, true);

    std::vector<char> text(65'536);
    while (await(Completion::Kind::received)) {
      const auto length = std::min<std::size_t>(load<std::uint32_t>(&inbox_[12]), text.size() - 1);
      std::ranges::fill(text, '\0');
      move(Opcode::read, {text.data(), length});
      fmt::print("{}\n", text.data());
      exchange({});
      move(Opcode::write, {text.data(), std::strlen(text.data()) + 1});
      send({});
    }
    if (pair_->close_reason().cause != CloseReason::Cause::left)
      fail(Errc::connection_lost, "{}", pair_->close_reason().detail);
  }

  void ping(const SocketAddress& address, int rounds, std::size_t size) {
    bool found = false;
    const auto route = manager_->find_route(address, [&](const Error*) { found = true; });
    while (!found) service_manager();
    pair_ = route->connect(prepare(route->device()), {});
    expect(Completion::Kind::established);
    pair_->start(1, true);

    for (int round = 0; round < rounds; ++round) {
      std::vector<char> source(size), sink(size);
      for (std::size_t at = 0; at + 1 < size; ++at) source[at] = static_cast<char>('A' + (at + round) % 53);
      lend(source, {.remote_read = true});
      lend(sink, {.remote_write = true});
      if (sink != source) fail(Errc::corrupt, "round {} came back changed", round);
    }
  }

 private:
  void service_manager() {
    await_readable(manager_->fd());
    manager_->service();
  }

  QueuePairConfig prepare(std::shared_ptr<Device> device) {
    device_ = std::move(device);
    queue_ = device_->create_completion_queue(16);
    return {.completions = queue_.get(),
            .send_slots = 8,
            .receive_slots = 1,
            .receives = {&receive_, 1},
            .initiator_depth = 1,
            .responder_depth = 1};
  }

  /// False if the connection closes first.
  bool await(Completion::Kind kind) {
    for (Completion completion;;) {
      if (queue_->poll({&completion, 1}) == 0) {
        if (queue_->arm()) await_readable(queue_->fd());
        queue_->service();
      } else if (completion.kind == Completion::Kind::closed) {
        return false;
      } else if (completion.kind == kind) {
        if (kind == Completion::Kind::received) pair_->post_receive(receive_);
        return true;
      }
    }
  }

  void expect(Completion::Kind kind) {
    if (!await(kind)) fail(Errc::connection_lost, "{}", pair_->close_reason().detail);
  }

  void run(const WorkRequest& request) {
    pair_->post({&request, 1}, false);
    expect(Completion::Kind::batch);
  }

  /// To or from the memory of the latest advert.
  void move(Opcode opcode, Bytes local) {
    run({.opcode = opcode,
         .length = static_cast<std::uint32_t>(local.size()),
         .local = local.data(),
         .remote_key = load<std::uint32_t>(&inbox_[8]),
         .remote_address = load<std::uint64_t>(inbox_.data())});
  }

  void send(Advert advert) { run({.opcode = Opcode::send, .length = sizeof advert, .local = advert.data()}); }

  void exchange(const Advert& advert) {
    send(advert);
    expect(Completion::Kind::received);
  }

  void lend(Bytes memory, Rights rights) {
    const auto registration = device_->register_memory(memory, rights);
    Advert advert;
    store<std::uint64_t>(advert.data(), reinterpret_cast<std::uintptr_t>(memory.data()));
    store<std::uint32_t>(&advert[8], registration->remote_key());
    store<std::uint32_t>(&advert[12], static_cast<std::uint32_t>(memory.size()));
    exchange(advert);
  }

  Advert inbox_{};
  const Receive receive_{.data = inbox_.data(), .length = sizeof inbox_};
  std::shared_ptr<Fabric> fabric_ = open_tcp();
  std::unique_ptr<ConnectionManager> manager_ = fabric_->create_manager({});
  std::shared_ptr<Device> device_;
  std::unique_ptr<CompletionQueue> queue_;
  std::unique_ptr<QueuePair> pair_;
};

}  // namespace

int main(int count, char** words) try {
  const std::vector<std::string> args(words + 1, words + count);
  const SocketAddress address = HostAndPort::parse(args.at(1)).numeric().value();
  if (args[0] == "server") {
    Pinger().serve(address);
  } else {
    Pinger().ping(address, std::stoi(args.at(2)), std::stoul(args.at(3)));
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "rping_peer: {}\n", error.what());
  return 1;
}
