#include "client/transfer/pin_cache.hpp"

namespace longarm::detail {

// The pin may go with this reference, and its owner's destructor is the program's code.
void PinLease::retire() { scheduler_->retire_owner(std::move(held_)); }

PinLease* PinCache::search(ConstBytes bytes) {
  if (const auto after = leases_.upper_bound(bytes.data()); after != leases_.begin()) {
    const auto before = std::prev(after);
    if (before->second.covers(bytes) && before->second.acquire()) return latest_ = &before->second;
    if (before->second.pin_.expired()) {
      latest_ = nullptr;
      leases_.erase(before);
    }
  }

  const std::uint64_t edition = context_.edition();
  PinTable::Found found = context_.find(bytes.data());
  if (!found.pin) {
    gap_ = found;
    gap_edition_ = edition;
    return nullptr;
  }
  if (bytes.data() + bytes.size() > found.end) {
    scheduler_.retire_owner(std::move(found.pin));
    return nullptr;
  }

  if (leases_.size() >= prune_at_) {
    std::erase_if(leases_, [](const auto& entry) { return entry.second.pin_.expired(); });
    prune_at_ = 2 * leases_.size() + 16;
  }
  PinLease& lease = leases_[found.begin];
  if (lease.uses_ == 0) {
    lease.begin_ = found.begin;
    lease.end_ = found.end;
    lease.pin_ = found.pin;
    lease.scheduler_ = &scheduler_;
  }
  if (!lease.covers(bytes)) return nullptr;  // Another pin that starts there is in use.
  lease.acquire();
  return latest_ = &lease;
}

}  // namespace longarm::detail
