#pragma once
// The three shapes that a transfer over a connection can have. Their extents have been checked.

#include "client/connect/peer.hpp"
#include "client/transfer/strided_runs.hpp"

namespace longarm::detail {

/// One extent, which isn't empty.
class SingleTransfer final : public Transfer {
 public:
  SingleTransfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, ConstExtent extent,
                 const WaitOptions& options)
      : Transfer(its_region, its_opcode, options),
        piece_(piece_of(extent.offset, extent.bytes, peer->memory().pins.hold(extent.bytes))) {
    next = &piece_;
    last = next + 1;
    small = piece_.length <= most_small_bytes;
  }

  /// Posts it at once if it is one work request and the connection has room. Otherwise it joins the queue.
  Transfer& start();

 private:
  void on_end() override {
    if (piece_.lease != nullptr) piece_.lease->release();
  }

  ContiguousRun piece_;
};

/// A transfer whose pieces and leases are in a plan.
class PlannedTransfer : public Transfer {
 public:
  ~PlannedTransfer() override {
    if (!ended()) peer->memory().plans.give_back(plan_);  // Its constructor has thrown.
  }

 protected:
  PlannedTransfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, const WaitOptions& options)
      : Transfer(its_region, its_opcode, options), plan_(peer->memory().plans.take()) {}

  ContiguousRun* room_for(std::size_t pieces) {
    if (plan_.pieces.size() < pieces) plan_.pieces.resize(pieces);
    return plan_.pieces.data();
  }
  PinLease* hold(ConstBytes bytes) {
    PinLease* const lease = peer->memory().pins.hold(bytes);
    if (lease != nullptr) plan_.leases.push_back(lease);
    return lease;
  }

 private:
  void on_end() final { peer->memory().plans.give_back(plan_); }

  TransferPlan& plan_;
};

/// Any number of extents. Neighbours that adjoin on both sides become one piece.
class BatchTransfer final : public PlannedTransfer {
 public:
  template <class Extents>
  BatchTransfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, const Extents& extents,
                const WaitOptions& options)
      : PlannedTransfer(its_region, its_opcode, options) {
    ContiguousRun* out = next = room_for(extents.size());
    PinLease* lease = nullptr;
    ConstBytes leased;
    const std::byte* local_end = nullptr;
    std::uint64_t offset_end = 0;
    for (const auto& extent : extents) {
      const ConstBytes bytes = extent.bytes;
      if (bytes.empty()) continue;
      if (bytes.data() < leased.data() || bytes.data() + bytes.size() > leased.data() + leased.size()) [[unlikely]] {
        PinLease* const found = hold(bytes);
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
    small = last - next <= 8 &&
            std::all_of(next, last, [](const ContiguousRun& piece) { return piece.length <= most_small_bytes / 8; });
  }
};

/// Its pieces are made a few at a time, so its memory doesn't grow with its runs. It has at least one.
class StridedTransfer final : public PlannedTransfer {
 public:
  StridedTransfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, StridedRuns runs,
                  const WaitOptions& options)
      : PlannedTransfer(its_region, its_opcode, options),
        runs_(std::move(runs)),
        run_(runs_.begin()),
        pieces_(room_for(pieces_at_once)),
        lease_(hold(runs_.packed())) {
    refill();
  }

  bool refill() override {
    for (last = next = pieces_; last != pieces_ + pieces_at_once && run_ != StridedRuns::end(); ++run_) {
      *last++ = piece_of((*run_).offset, (*run_).bytes, lease_);
    }
    return next != last;
  }

 private:
  static constexpr std::size_t pieces_at_once = 256;

  StridedRuns runs_;
  StridedRuns::Iterator run_;
  ContiguousRun* pieces_;
  PinLease* lease_;
};

}  // namespace longarm::detail
