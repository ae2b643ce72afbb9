#pragma once
// A tcp fabric with a listener on loopback, driven from the test's thread.

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <list>

#include "fabric/fabric.hpp"
#include "tcp/frames.hpp"

namespace longarm::fabric::tcp::test {

/// Bytes that differ from place to place and from seed to seed.
Memory pattern(std::size_t size, unsigned seed = 1);
inline std::uint64_t address_of(const Memory& memory) { return reinterpret_cast<std::uintptr_t>(memory.data()); }

inline constexpr Rights read_write{.remote_read = true, .remote_write = true};

/// A queue pair, and all that has been reported of it.
struct End {
  std::unique_ptr<QueuePair> pair;
  bool established = false;
  bool closed = false;
  std::size_t batches = 0;
  std::vector<std::string> messages;

  void post(const WorkRequest& request, bool confirm_writes = true) const { pair->post({&request, 1}, confirm_writes); }
  void send(std::string text) const;
};

WorkRequest transfer(Opcode opcode, Bytes local, std::uint32_t key, std::uint64_t address);

class Rig : public testing::Test {
 protected:
  static constexpr std::uint32_t receive_count = 8;
  static constexpr std::uint32_t receive_size = 200'000;

  Rig();
  /// Replaces the listener.
  void listen_on(std::string_view host);

  /// One round of everything, after a short sleep if there is nothing to do.
  void step();
  /// Steps until `done`. Throws after `limit`.
  void run_until(const std::function<bool()>& done, std::chrono::milliseconds limit = 10s);
  void run_for(std::chrono::milliseconds time);

  End& dial(const SocketAddress& address, ConstBytes data = {});
  std::unique_ptr<ConnectRequest> next_request();
  End& accept(ConstBytes data = {});
  /// A started client and its server.
  std::pair<End&, End&> connect();
  /// Posts a request and waits for its batch.
  void complete(End& end, const WorkRequest& request);

  std::uint32_t read_depth = 4;
  bool peer_autonomous = false;
  std::vector<std::uint32_t> discarded;

  std::shared_ptr<Fabric> fabric = open_tcp();
  std::unique_ptr<ConnectionManager> manager = fabric->create_manager({});
  std::deque<std::unique_ptr<ConnectRequest>> requests;
  std::unique_ptr<Listener> listener;
  std::shared_ptr<Device> device;
  std::unique_ptr<CompletionQueue> queue;
  std::unique_ptr<SharedReceiveQueue> receives;
  std::list<End> ends;

 private:
  QueuePairConfig config_for(End& end);
  void post_receive(std::uint32_t id);
  void handle(const Completion& completion);

  std::unique_ptr<std::byte[]> receive_memory_{new std::byte[receive_count * receive_size]};
};

}  // namespace longarm::fabric::tcp::test
