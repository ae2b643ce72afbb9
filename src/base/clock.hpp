#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <ctime>

namespace longarm {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;

inline constexpr TimePoint never = TimePoint::max();

/// The time of the kernel's latest tick. It costs a fraction of `Clock::now`, and is up to `longest_tick` behind.
inline TimePoint coarse_now() {
  timespec time;
  if (clock_gettime(CLOCK_MONOTONIC_COARSE, &time) != 0) return Clock::now();
  return TimePoint(std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec));
}
inline constexpr std::chrono::milliseconds longest_tick{10};

/// `start + timeout`, for any timeout and any start. A negative timeout counts as none, and the longest is a century,
/// so that the result can be given to any clock or system call.
inline TimePoint deadline_after(TimePoint start, std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds century = std::chrono::years(100);
  const Clock::duration wait = std::clamp(timeout, std::chrono::milliseconds(0), century);
  return start > never - wait ? never : start + wait;
}

/// The clock of leases. Nobody sets it, and unlike `Clock` it runs on while the host is suspended.
struct LeaseClock {
  using duration = std::chrono::nanoseconds;
  using time_point = std::chrono::time_point<LeaseClock, duration>;

  static time_point now() {
    timespec time;
    if (clock_gettime(CLOCK_BOOTTIME, &time) != 0) std::abort();  // Every kernel since 2.6.39 has it.
    return time_point(std::chrono::seconds(time.tv_sec) + duration(time.tv_nsec));
  }
};
using LeaseTime = LeaseClock::time_point;

}  // namespace longarm
