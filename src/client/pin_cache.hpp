#pragma once
// One client's view of pinned memory, so that finding and holding it takes no lock.

#include "client/context.hpp"

namespace longarm::detail {

/// Keeps a pin alive while any of the client's operations uses it.
class Lease {
 public:
  struct Release {
    void operator()(Lease* lease) const { lease->release(); }
  };

  [[nodiscard]] bool covers(ConstBytes bytes) const {
    return bytes.data() >= begin_ && bytes.data() + bytes.size() <= end_;
  }
  [[nodiscard]] ConstBytes bytes() const { return {begin_, static_cast<std::size_t>(end_ - begin_)}; }
  void release() {
    if (--uses_ == 0) held_.reset();
  }

  const link::Keys& keys(link::Domain& domain) {
    if (keys_domain_ != domain.serial()) {
      keys_ = &held_->keys(domain);
      keys_domain_ = domain.serial();
    }
    return *keys_;
  }

 private:
  friend class PinCache;

  [[gnu::always_inline]] bool acquire() {
    if (uses_ == 0) held_ = pin_.lock();
    if (!held_) return false;
    ++uses_;
    return true;
  }

  const std::byte* begin_ = nullptr;
  const std::byte* end_ = nullptr;
  std::weak_ptr<Pin> pin_;
  std::shared_ptr<Pin> held_;
  std::size_t uses_ = 0;
  std::uint64_t keys_domain_ = 0;
  const link::Keys* keys_ = nullptr;
};

class PinCache {
 public:
  explicit PinCache(ContextCore& context) : context_(context) {}

  /// Null unless one pin covers all the bytes, which aren't empty. Release it when the operation ends.
  [[gnu::always_inline]] Lease* hold(ConstBytes bytes) {
    if (latest_ != nullptr && latest_->covers(bytes) && latest_->acquire()) return latest_;
    if (bytes.data() >= gap_.begin && bytes.data() < gap_.end && gap_edition_ == context_.edition()) return nullptr;
    return search(bytes);
  }

 private:
  Lease* search(ConstBytes bytes);

  ContextCore& context_;
  std::map<const std::byte*, Lease> leases_;
  std::size_t prune_at_ = 0;
  Lease* latest_ = nullptr;
  ContextCore::Found gap_;
  std::uint64_t gap_edition_ = 0;
};

}  // namespace longarm::detail
