#pragma once

#include "client/connect/device_queues.hpp"
#include "client/transfer/transfer.hpp"
#include "queues/channel.hpp"

namespace longarm::detail {

/// Turns one connection's transfers into work requests, as its slots and its window allow.
/// Small transfers go ahead of the others; each kind is posted in order.
class TransferQueue {
 public:
  void add(Transfer& transfer) { (transfer.small ? small_ : bulk_).push_back(transfer); }
  void add_posted(Transfer& transfer) { flying_.push_back(transfer); }
  /// For one that gives up with part of it posted.
  void stop_posting(Transfer& transfer);

  [[nodiscard]] bool has_waiting() const { return !small_.empty() || !bulk_.empty(); }
  [[nodiscard]] std::array<const IntrusiveList<Transfer>*, 3> lists() const { return {&flying_, &small_, &bulk_}; }

  void pump(queues::Channel& channel, DeviceQueues& queues);
  void on_batch(std::uint64_t batches_done, DeviceQueues& queues);
  /// After the queue pair has gone. Its transfers are the caller's to end.
  void reset(DeviceQueues& queues);

 private:
  void post_from(IntrusiveList<Transfer>& waiting, queues::Channel& channel, DeviceQueues& queues);
  bool post(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues);
  static void post_direct(Transfer& transfer, queues::Channel& channel, std::span<fabric::WorkRequest> room);
  bool post_staged(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues, fabric::WorkRequest& request);
  bool post_flush(Transfer& transfer, queues::Channel& channel, DeviceQueues& queues);
  StagingBlock* block_for(bool large, queues::Channel& channel, DeviceQueues& queues);
  void free_block(DeviceQueues& queues);

  IntrusiveList<Transfer> small_;
  IntrusiveList<Transfer> bulk_;
  IntrusiveList<Transfer> flying_;  // Nothing more of these is posted. They end in this order.
  std::uint64_t last_bulk_batch_ = 0;
  bool small_went_first_ = false;
  IntrusiveList<StagingBlock> staged_;
  std::array<std::size_t, 2> blocks_held_{};  // Small and large.
};

}  // namespace longarm::detail
