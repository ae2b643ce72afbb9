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

  /// The registration that holds a byte of the memory. The first use in a domain makes them, and may throw.
  const memory::Keys::Piece& registration_at(const std::byte* address, memory::Domain& domain);
  /// The registration that holds all the bytes. Null if none does, or the latest use was in another domain.
  [[nodiscard]] const memory::Keys::Piece* known_registration(ConstBytes bytes, std::uint64_t domain_serial) const {
    if (keys_domain_ != domain_serial) return nullptr;
    const memory::Keys::Piece& piece = keys_->at(bytes.data());
    return bytes.data() + bytes.size() <= piece.end ? &piece : nullptr;
  }

 private:
  friend class PinCache;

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
  std::uint64_t keys_domain_ = 0;
  const memory::Keys* keys_ = nullptr;
};

class PinCache {
 public:
  explicit PinCache(ContextCore& context) : context_(context) {}

  /// Null unless one pin covers all the bytes, which aren't empty. Release it when the operation ends.
  Lease* hold(ConstBytes bytes) {
    if (latest_ != nullptr && latest_->covers(bytes) && latest_->acquire()) return latest_;
    if (bytes.data() >= gap_.begin && bytes.data() < gap_.end && gap_edition_ == context_.edition()) return nullptr;
    return search(bytes);
  }

 private:
  [[gnu::noinline]] Lease* search(ConstBytes bytes);

  ContextCore& context_;
  std::map<const std::byte*, Lease> leases_;
  std::size_t prune_at_ = 0;
  Lease* latest_ = nullptr;
  ContextCore::Found gap_;
  std::uint64_t gap_edition_ = 0;
};

}  // namespace longarm::detail
