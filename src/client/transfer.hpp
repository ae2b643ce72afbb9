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

  /// Before it is queued. The extent has been checked.
  void add(std::uint64_t offset, ConstBytes bytes) {
    if (bytes.empty()) return;
    auto* const local = const_cast<std::byte*>(bytes.data());  // Only a read writes to it.
    if (lease_ == nullptr || !lease_->covers(bytes)) {
      lease_ = engine().pins().hold(bytes);
      if (lease_ != nullptr) plan.leases.push_back(lease_);
    }
    if (offset == next_offset_ && local == next_local_ && plan.pieces.back().lease == lease_) {
      plan.pieces.back().length += bytes.size();
    } else {
      plan.pieces.push_back({offset, local, bytes.size(), lease_});
    }
    next_offset_ = offset + bytes.size();
    next_local_ = local + bytes.size();
  }

  [[nodiscard]] std::string activity() const override;

  std::shared_ptr<OpenRegion> region;
  fabric::Opcode opcode;
  TransferPlan& plan;
  std::size_t next_piece = 0;  ///< The pieces before it are posted, and it has shrunk by the part that is.
  std::uint64_t last_batch = 0;

 private:
  bool withdraw() override;
  void on_end() override { engine().give_back(plan); }

  Lease* lease_ = nullptr;
  std::uint64_t next_offset_ = 0;
  const std::byte* next_local_ = nullptr;
};

/// One connection's transfers, posted in order as slots allow.
class TransferQueue {
 public:
  void add(Transfer& transfer) { waiting_.push_back(transfer); }
  /// For one that gives up with part of it posted.
  void stop_posting(Transfer& transfer) {
    if (!waiting_.empty() && &waiting_.front() == &transfer) flying_.push_back(transfer);
  }
  [[nodiscard]] bool has_waiting() const { return !waiting_.empty(); }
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
