#pragma once
// Reads and writes over a connection, from their extents to work requests.

#include "client/connect/peer_task.hpp"
#include "client/engine.hpp"
#include "client/open_region.hpp"
#include "link/channel.hpp"

namespace longarm::detail {

class Transfer : public PeerTask {
 public:
  /// Joins its connection's queue, or ends if it has no piece.
  [[gnu::noinline]] Transfer& enqueue();
  [[nodiscard]] std::string activity() const final;

  std::shared_ptr<OpenRegion> region;
  fabric::Opcode opcode;
  Piece* next = nullptr;  ///< The pieces before it are posted, and it has shrunk by the part that is.
  Piece* last = nullptr;  ///< One past the end.
  std::uint64_t last_batch = 0;

 protected:
  Transfer(Engine& engine, const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode,
           const WaitOptions& options)
      : PeerTask(engine, *its_region->peer, Kind::transfer, options.timeout), region(its_region), opcode(its_opcode) {}

  static Piece piece_of(std::uint64_t offset, ConstBytes bytes, Lease* lease) {
    return {offset, const_cast<std::byte*>(bytes.data()), bytes.size(), lease};  // Only a read writes to it.
  }

 private:
  bool withdraw() final;
};

/// One extent, which isn't empty.
class LoneTransfer final : public Transfer {
 public:
  LoneTransfer(Engine& engine, const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode,
               ConstExtent extent, const WaitOptions& options)
      : Transfer(engine, its_region, its_opcode, options),
        piece_(piece_of(extent.offset, extent.bytes, engine.pins().hold(extent.bytes))) {
    next = &piece_;
    last = next + 1;
  }

  [[nodiscard]] Lease* lease() const { return piece_.lease; }

 private:
  [[gnu::flatten]] void on_end() override {
    if (piece_.lease != nullptr) piece_.lease->release();
  }

  Piece piece_;
};

/// Any number of extents. Neighbours that adjoin on both sides become one piece.
class BatchTransfer final : public Transfer {
 public:
  template <class Extents>
  BatchTransfer(Engine& engine, const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode,
                const Extents& extents, const WaitOptions& options)
      : Transfer(engine, its_region, its_opcode, options), plan_(engine.plans().take()) {
    if (plan_.pieces.size() < extents.size()) plan_.pieces.resize(extents.size());
    Piece* out = next = plan_.pieces.data();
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
        *out++ = piece_of(extent.offset, bytes, lease);
      }
      local_end = bytes.data() + bytes.size();
      offset_end = extent.offset + bytes.size();
    }
    last = out;
  }

 private:
  void on_end() override { engine().plans().give_back(plan_); }
  Lease* hold(ConstBytes bytes) {
    Lease* const lease = engine().pins().hold(bytes);
    if (lease != nullptr) plan_.leases.push_back(lease);
    return lease;
  }

  TransferPlan& plan_;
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
  using Lists = std::array<const IntrusiveList<Task>*, 2>;
  [[nodiscard]] Lists lists() const { return {&flying_, &waiting_}; }

  void pump(link::Channel& channel, DeviceQueues& queues);
  void on_batch(std::uint64_t batches_done, DeviceQueues& queues) {
    if (!staged_.empty() || !flying_.empty()) finish_through(batches_done, queues);
  }
  /// After the queue pair has gone.
  void drop_staged(DeviceQueues& queues);

 private:
  bool post(Transfer& transfer, link::Channel& channel, DeviceQueues& queues);
  static void post_direct(Transfer& transfer, link::Channel& channel, std::span<fabric::Request> room);
  bool post_plain(Transfer& transfer, link::Channel& channel, DeviceQueues& queues, fabric::Request& request);
  StagingBlock* block_for(const Transfer& transfer, link::Channel& channel, DeviceQueues& queues);
  [[gnu::noinline]] void finish_through(std::uint64_t batches_done, DeviceQueues& queues);
  [[gnu::noinline]] void deliver_staged(std::uint64_t batches_done, DeviceQueues& queues);
  void free_block(DeviceQueues& queues);

  IntrusiveList<Task> waiting_;
  IntrusiveList<Task> flying_;  // All posted, in the order of their last batches.
  IntrusiveList<StagingBlock> staged_;
  std::array<std::size_t, 2> blocks_held_{};  // Small and large.
};

}  // namespace longarm::detail
