// Every duration from none to the longest can be parsed, shown and waited for.

#include <gtest/gtest.h>
#include <poll.h>

#include <longarm/options.hpp>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/units.hpp"

namespace longarm {
namespace {

/// 0, each power of two and its neighbours, and the longest, in rising order.
std::vector<Duration> durations_of_every_size() {
  std::vector<Duration> all{Duration(0), Duration(1), Duration(2)};
  for (int power = 2; power < 63; ++power) {
    for (const int step : {-1, 0, 1}) all.emplace_back((std::int64_t{1} << power) + step);
  }
  all.push_back(Duration::max());
  return all;
}

TEST(EveryDuration, IsParsedExactlyAndShownWithinAPercent) {
  for (const Duration duration : durations_of_every_size()) {
    EXPECT_EQ(parse_duration(std::to_string(duration.count()) + "ms"), duration);
    const std::string shown = format_duration(duration);
    const auto wanted = static_cast<double>(duration.count());
    EXPECT_NEAR(std::stod(shown) * (shown.ends_with(" ms") ? 1 : 1000), wanted, wanted / 100) << shown;
  }
  EXPECT_EQ(format_duration(Duration(0)), "0 ms");
  EXPECT_EQ(parse_duration("9223372036854775808ms"), std::nullopt);
  EXPECT_EQ(parse_duration("9223372036854775807h"), std::nullopt);
}

TEST(EveryDuration, GivesADeadlineThatIsNoEarlierThanAShorterOnes) {
  for (const TimePoint start : {TimePoint(), Clock::now(), never - 1h, never}) {
    EXPECT_EQ(deadline_after(start, Duration::min()), start);
    TimePoint previous = start;
    for (const Duration duration : durations_of_every_size()) {
      const TimePoint deadline = deadline_after(start, duration);
      EXPECT_GE(deadline, previous);
      if (duration < std::chrono::years(100) && start < never - 1h) {
        EXPECT_EQ(deadline - start, duration);
      }
      previous = deadline;
    }
  }
}

TEST(EveryDuration, SetsAnAlarmThatRingsOnlyWhenItIsDue) {
  const Alarm alarm;
  for (const Duration duration : durations_of_every_size()) {
    if (duration > 5ms && duration < 10min) continue;
    alarm.set(deadline_after(Clock::now(), duration));
    pollfd rung{alarm.fd(), POLLIN, 0};
    EXPECT_EQ(poll(&rung, 1, duration <= 5ms ? 15'000 : 1), duration <= 5ms ? 1 : 0) << duration.count();
  }
}

}  // namespace
}  // namespace longarm
