#pragma once

#include <algorithm>
#include <chrono>

namespace longarm {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;

inline constexpr TimePoint never = TimePoint::max();

/// `start + timeout`, safe for timeouts that stand for "for ever".
inline TimePoint deadline_after(TimePoint start, std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds century = std::chrono::years(100);
  return start + std::clamp(timeout, std::chrono::milliseconds(0), century);
}

}  // namespace longarm
