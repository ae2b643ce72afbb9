#pragma once

#include "base/clock.hpp"
#include "base/random.hpp"

namespace longarm::detail {

/// Pauses between tries: jittered, doubling, and by default short enough that what becomes ready is seen within 250 ms.
class Backoff {
 public:
  TimePoint next(std::chrono::microseconds longest = 170ms) {
    pause_ = std::min(pause_ * 2, longest);
    return Clock::now() + pause_ - std::chrono::microseconds(random_id() % (pause_.count() / 3));
  }

 private:
  std::chrono::microseconds pause_ = 3ms;
};

}  // namespace longarm::detail
