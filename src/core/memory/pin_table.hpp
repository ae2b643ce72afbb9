#pragma once

#include <map>

#include "base/fork.hpp"
#include "memory/pin.hpp"

namespace longarm::detail {

/// Finds pinned memory by its address. It keeps none of it alive. Thread-safe.
class PinTable {
 public:
  /// Pinned memory, or else the gap between pinned memory, around an address.
  struct Found {
    const std::byte* begin = nullptr;
    const std::byte* end = nullptr;
    std::shared_ptr<Pin> pin;
  };

  /// The buffers of this process's servers, which its clients use as pinned memory too.
  static PinTable& server_buffers();

  /// Returns the pin that covers the memory: `made`, unless it was pinned already. Throws `invalid_argument` if it
  /// lies across the edge of another.
  std::shared_ptr<Pin> enter(const std::shared_ptr<Pin>& made);
  [[nodiscard]] Found find(const std::byte* address);
  /// Grows whenever memory is entered, and so whenever a gap may have shrunk.
  [[nodiscard]] std::uint64_t edition() const { return edition_.load(std::memory_order_acquire); }

 private:
  struct Entry {
    const std::byte* end = nullptr;
    std::weak_ptr<Pin> pin;
  };

  void forget_inherited();

  ForkSafeMutex mutex_;
  std::map<const std::byte*, Entry> entries_;  // By start. They never overlap; some have expired.
  std::size_t prune_at_ = 0;
  unsigned generation_ = fork_generation();
  std::atomic<std::uint64_t> edition_ = 0;
};

}  // namespace longarm::detail
