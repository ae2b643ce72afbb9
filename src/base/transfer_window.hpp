#pragma once

#include <algorithm>
#include <longarm/bytes.hpp>

#include "base/clock.hpp"

namespace longarm {

/// How many bytes a stream keeps in flight: enough to fill its link, and little more.
///
/// A piece that takes about as long as the quickest one did has met no queue, so the window grows by its size, which
/// doubles it in each round trip. A piece that takes much longer shrinks it.
class TransferWindow {
 public:
  static constexpr std::size_t largest = 32_MiB;

  explicit TransferWindow(std::size_t smallest) : smallest_(smallest), size_(smallest) {}

  [[nodiscard]] std::size_t size() const { return size_; }

  /// A piece has ended that was started at `started`.
  void note(std::size_t bytes, TimePoint started, TimePoint now = Clock::now()) {
    const Clock::duration taken = now - started;
    quickest_ = std::min(quickest_, taken);
    const bool unqueued = taken < 2 * quickest_ + jitter || (size_ < modest && taken < modest_delay);
    size_ = std::clamp(unqueued ? size_ + bytes : size_ - std::min(size_, bytes), smallest_, largest);
  }

 private:
  static constexpr std::chrono::milliseconds jitter{2};
  // On a short link a busy host delays pieces as a queue would, so only a long delay keeps the window under this size.
  static constexpr std::size_t modest = 4_MiB;
  static constexpr std::chrono::milliseconds modest_delay{250};

  std::size_t smallest_;
  std::size_t size_;
  Clock::duration quickest_ = Clock::duration::max();
};

}  // namespace longarm
