#pragma once
// One client's view of pinned memory, so that finding and holding it takes no lock.

#include "client/context.hpp"
#include "client/task/scheduler.hpp"

namespace longarm::detail {

/// Keeps a pin alive while any of the client's operations uses it.
class PinLease {
 public:
  [[nodiscard]] bool covers(ConstBytes bytes) const {
    return bytes.data() >= begin_ && bytes.data() + bytes.size() <= end_;
  }
  [[nodiscard]] ConstBytes bytes() const { return {begin_, static_cast<std::size_t>(end_ - begin_)}; }
  void release() {
    LONGARM_INVARIANT(uses_ > 0);
    if (--uses_ > 0) return;
    held_->has_owner() ? retire() : held_.reset();
  }

  [[nodiscard]] Pin& pin() const { return *held_; }
  /// The first use in a domain registers the memory, and may throw.
  const memory::Keys& keys(memory::Domain& domain) const { return held_->keys(domain); }
  /// The registration that holds a byte of the memory, or null if there is none yet.
  [[nodiscard]] const memory::Keys::Segment* known_registration(const std::byte* address,
                                                                std::uint64_t domain_serial) const {
    const memory::Keys* const keys = held_->known_keys(domain_serial);
    return keys != nullptr ? &keys->at(address) : nullptr;
  }

 private:
  friend class PinCache;

  void retire();
  bool acquire() {
    if (uses_ == 0) {
      std::construct_at(&held_, pin_.lock());  // It is empty, so there is nothing to assign over.
      if (!held_) return false;
    }
    ++uses_;
    return true;
  }

  const std::byte* begin_ = nullptr;
  const std::byte* end_ = nullptr;
  std::weak_ptr<Pin> pin_;
  std::shared_ptr<Pin> held_;
  std::size_t uses_ = 0;
  Scheduler* scheduler_ = nullptr;
};

class PinCache {
 public:
  PinCache(Scheduler& scheduler, ContextCore& context) : scheduler_(scheduler), context_(context) {}

  /// Null unless one pin covers all the bytes, which aren't empty. Release it when the operation ends.
  PinLease* hold(ConstBytes bytes) {
    if (latest_ != nullptr && latest_->covers(bytes) && latest_->acquire()) return latest_;
    if (bytes.data() >= gap_.begin && bytes.data() < gap_.end && gap_edition_ == context_.edition()) return nullptr;
    return search(bytes);
  }

 private:
  PinLease* search(ConstBytes bytes);

  Scheduler& scheduler_;

  ContextCore& context_;
  std::map<const std::byte*, PinLease> leases_;
  std::size_t prune_at_ = 0;
  PinLease* latest_ = nullptr;
  PinTable::Found gap_;
  std::uint64_t gap_edition_ = 0;
};

/// Keeps whatever of an operation's memory is pinned, and so its owners.
class LeaseList {
 public:
  void hold(PinCache& pins, ConstBytes bytes) {
    if (bytes.empty() || (!leases_.empty() && leases_.back()->covers(bytes))) return;
    if (PinLease* const lease = pins.hold(bytes)) leases_.push_back(lease);
  }
  void release() {
    for (PinLease* lease : std::exchange(leases_, {})) lease->release();
  }

 private:
  std::vector<PinLease*> leases_;
};

}  // namespace longarm::detail
