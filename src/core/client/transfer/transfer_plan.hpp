#pragma once

#include <deque>
#include <vector>

#include "base/intrusive_list.hpp"
#include "client/transfer/pin_cache.hpp"

namespace longarm::detail {

/// A stretch of a transfer that is contiguous on both sides.
struct ContiguousRun {
  std::uint64_t offset;
  std::byte* local;
  std::uint64_t length;
  PinLease* lease;  ///< Null for plain memory.
};

/// The lists of a transfer that has many extents.
struct TransferPlan : ListHook {
  std::vector<ContiguousRun> pieces;
  std::vector<PinLease*> leases;
};

/// Keeps plans for reuse, so that a transfer allocates nothing.
class TransferPlans {
 public:
  TransferPlan& take() { return free_.empty() ? all_.emplace_back() : free_.pop_back(); }
  void give_back(TransferPlan& plan) {
    constexpr std::size_t most_pieces_kept = 1U << 18U;
    for (PinLease* lease : plan.leases) lease->release();
    plan.leases.clear();
    if (plan.pieces.size() > most_pieces_kept) plan.pieces = std::vector<ContiguousRun>();
    free_.push_back(plan);
  }

 private:
  std::deque<TransferPlan> all_;
  IntrusiveList<TransferPlan> free_;
};

}  // namespace longarm::detail
