#pragma once
// Two ends of one fabric, driven by one thread. The fabric is tcp, unless LONGARM_TEST_ADDRESS names an address of
// an RDMA device.

#include <gtest/gtest.h>

#include <deque>
#include <list>

#include "base/mapping.hpp"
#include "fabric/fabric.hpp"

namespace longarm::fabric::contract {

inline constexpr std::uint32_t send_slots = 64;
inline constexpr std::uint32_t read_depth = 4;
inline constexpr std::uint32_t receives_per_pair = 8;
inline constexpr std::uint32_t shared_receives = 32;
inline constexpr std::uint32_t message_size = 16384;

bool on_a_device();
SocketAddress test_address();
std::shared_ptr<Fabric> open_fabric();

/// Registered memory.
struct Block {
  Block(Device& device, std::size_t size, Rights rights);
  [[nodiscard]] Bytes bytes() const { return mapping.bytes(); }
  [[nodiscard]] std::uint64_t address() const { return reinterpret_cast<std::uintptr_t>(bytes().data()); }
  /// With bytes that depend on the seed and on their place.
  void fill(unsigned seed) const;
  [[nodiscard]] bool holds(unsigned seed) const;

  Mapping mapping;
  std::unique_ptr<Registration> registration;
};

/// What a peer needs to reach a block.
struct Target {
  Target(const Block& block) : address(block.address()), key(block.registration->remote_key()) {}
  Target(std::uint64_t start, std::uint32_t remote_key) : address(start), key(remote_key) {}
  std::uint64_t address;
  std::uint32_t key;
};

/// The whole of `local`, unless a length is given. The offset counts on both sides.
WorkRequest transfer(Opcode opcode, const Block& local, Target remote, std::uint32_t offset = 0,
                     std::uint32_t length = 0);
WorkRequest copied_send(std::string_view text);

/// A queue pair, and all that has been polled for it.
struct Side {
  void post(std::initializer_list<WorkRequest> batch, bool confirm_writes = true) const {
    pair->post(batch, confirm_writes);
  }

  std::optional<Block> inbox;
  std::unique_ptr<QueuePair> pair;
  unsigned established = 0;
  unsigned batches = 0;
  unsigned closed = 0;
  std::vector<std::string> messages;
};

/// A fabric of its own, with one completion queue.
struct End {
  End();
  void open_queues(const std::shared_ptr<Device>& found);
  void share_receives();
  /// A side that waits for its queue pair, and the settings for that. They last until the next call.
  std::pair<Side&, QueuePairConfig> add_side();
  /// Returns whether anything came.
  bool poll();

  std::shared_ptr<Fabric> fabric = open_fabric();
  std::unique_ptr<ConnectionManager> manager;
  std::shared_ptr<Device> device;
  std::unique_ptr<CompletionQueue> queue;
  std::optional<Block> shared_inbox;
  std::unique_ptr<SharedReceiveQueue> shared;
  std::vector<Receive> first_receives;
  std::list<Side> sides;
  bool away = false;  ///< Its thread is doing something else.
  unsigned shared_used = 0;
  unsigned wakeups = 0;
};

class Rig : public testing::Test {
 protected:
  struct Link {
    Side& near;  ///< The connecting side.
    Side& far;
  };

  Rig();

  /// Runs both ends, and sleeps as an owner would, so that a missed wake-up fails the test.
  [[nodiscard]] bool run_until(const std::function<bool()>& done, std::chrono::milliseconds limit = 20s);
  void run_for(std::chrono::milliseconds time);

  Side& dial(const SocketAddress& address, ConstBytes data = {});
  std::unique_ptr<ConnectRequest> next_request();
  Side& answer(ConnectRequest& incoming, ConstBytes data = {});
  Link connect();
  /// Posts a batch, and returns whether it was done rather than the connection closed.
  [[nodiscard]] testing::AssertionResult carry_out(Side& side, std::initializer_list<WorkRequest> batch,
                                                   bool confirm_writes = true);

  End server;
  End client;
  std::deque<std::unique_ptr<ConnectRequest>> requests;
  std::unique_ptr<Listener> listener;
};

}  // namespace longarm::fabric::contract
