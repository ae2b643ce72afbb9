#pragma once
// Reads and writes over a connection, from their extents to work requests.

#include "client/engine.hpp"
#include "client/open_region.hpp"
#include "client/peer_task.hpp"
#include "link/channel.hpp"

namespace longarm::detail {

class Transfer final : public PeerTask {
 public:
  Transfer(Engine& engine, std::shared_ptr<OpenRegion> its_region, fabric::Opcode its_opcode,
           std::optional<Duration> limit);

  /// Makes the pieces, once, before it is queued. The extents have been checked.
  template <class Extents>
  void cover(const Extents& extents) {
    if (plan.pieces.size() < extents.size()) plan.pieces.resize(extents.size());
    Piece* out = next = plan.pieces.data();
    Lease* lease = nullptr;
    ConstBytes leased;
    const std::byte* local_end = nullptr;
    std::uint64_t offset_end = 0;
    for (const auto& extent : extents) {
      const ConstBytes bytes = extent.bytes;
      if (bytes.empty()) continue;
      if (bytes.data() < leased.data() || bytes.data() + bytes.size() > leased.data() + leased.size()) [[unlikely]] {
        Lease* const found = hold(bytes);
        if (std::exchange(lease, found) != found) local_end = nullptr;
        leased = found != nullptr ? found->bytes() : ConstBytes();
      }
      if (bytes.data() == local_end && extent.offset == offset_end) {
        out[-1].length += bytes.size();
      } else {
        *out++ = {extent.offset, const_cast<std::byte*>(bytes.data()), bytes.size(),
                  lease};  // Only a read writes to it.
      }
      local_end = bytes.data() + bytes.size();
      offset_end = extent.offset + bytes.size();
    }
    last = out;
  }

  [[nodiscard]] std::string activity() const override;

  std::shared_ptr<OpenRegion> region;
  fabric::Opcode opcode;
  TransferPlan& plan;
  Piece* next = nullptr;  ///< The pieces before it are posted, and it has shrunk by the part that is.
  Piece* last = nullptr;  ///< One past the end.
  std::uint64_t last_batch = 0;

 private:
  bool withdraw() override;
  void on_end() override { engine().give_back(plan); }

  Lease* hold(ConstBytes bytes) {
    Lease* const lease = engine().pins().hold(bytes);
    if (lease != nullptr) plan.leases.push_back(lease);
    return lease;
  }
};

/// One connection's transfers, posted in order as slots allow.
class TransferQueue {
 public:
  void add(Transfer& transfer) { waiting_.push_back(transfer); }
  void add_posted(Transfer& transfer) { flying_.push_back(transfer); }
  /// For one that gives up with part of it posted.
  void stop_posting(Transfer& transfer) {
    if (!waiting_.empty() && &waiting_.front() == &transfer) flying_.push_back(transfer);
  }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] bool idle() const { return waiting_.empty() && flying_.empty(); }
  [[nodiscard]] std::array<const IntrusiveList<Task>*, 2> lists() const { return {&flying_, &waiting_}; }

  void pump(link::Channel& channel, Port& port);
  void on_batch(std::uint64_t batches_done, Port& port);
  /// After the queue pair has gone.
  void drop_staged(Port& port);

 private:
  bool post(Transfer& transfer, link::Channel& channel, Port& port);
  static void post_direct(Transfer& transfer, link::Channel& channel, std::span<fabric::Request> room);
  bool post_plain(Transfer& transfer, link::Channel& channel, Port& port, fabric::Request& request);
  StagingBlock* block_for(const Transfer& transfer, link::Channel& channel, Port& port);
  void free_block(Port& port);

  IntrusiveList<Task> waiting_;
  IntrusiveList<Task> flying_;  // All posted, in the order of their last batches.
  IntrusiveList<StagingBlock> staged_;
  std::array<std::size_t, 2> blocks_held_{};  // Small and large.
};

}  // namespace longarm::detail
