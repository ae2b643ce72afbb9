// Whoever logs never waits for the sink.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdio>
#include <future>
#include <thread>

#include "base/log.hpp"
#include "base/log_queue.hpp"

namespace longarm {
namespace {

using std::chrono::milliseconds;

/// A sink whose first call lasts until `release`.
struct HeldSink {
  [[nodiscard]] static LogSink of(const std::shared_ptr<HeldSink>& held) {
    return [held](LogLevel, std::string_view line) {
      held->lines.emplace_back(line);
      if (held->lines.size() > 1) return;
      held->entered.set_value();
      held->release.get_future().wait();
    };
  }

  std::promise<void> entered;
  std::promise<void> release;
  std::vector<std::string> lines;
};

TEST(Logs, LinesPastTheQueuesRoomAreDroppedAndCountedInTheirPlace) {
  const auto held = std::make_shared<HeldSink>();
  const auto queue = std::make_shared<LogQueue>(std::make_shared<const LogSink>(HeldSink::of(held)));
  std::vector<std::string> expected{"first"};
  queue->push(LogLevel::info, "first");
  held->entered.get_future().wait();
  for (std::size_t count = 0; count < LogQueue::capacity + 77; ++count) {
    queue->push(LogLevel::info, std::to_string(count));
    if (count < LogQueue::capacity) expected.push_back(std::to_string(count));
  }
  held->release.set_value();
  queue->flush();
  queue->push(LogLevel::info, "last");
  queue->close();
  expected.insert(expected.end(), {"77 log lines were dropped, because the log's reader fell behind", "last"});
  EXPECT_EQ(held->lines, expected);
}

TEST(Logs, AStuckSinkCanBeReplacedAndIsNeverCalledAgain) {
  const auto held = std::make_shared<HeldSink>();
  set_log_sink(HeldSink::of(held));
  log(LogLevel::info, "sticks");
  held->entered.get_future().wait();
  log(LogLevel::info, "waits behind it");

  std::vector<std::string> lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  log(LogLevel::info, "goes to the new one");
  set_log_sink({});
  EXPECT_EQ(lines, std::vector<std::string>{"goes to the new one"});

  held->release.set_value();
  while (held.use_count() > 1) std::this_thread::sleep_for(milliseconds(1));
  EXPECT_EQ(held->lines.size(), 1U);
}

TEST(Logs, ASlowSinkGetsItsLinesInOrderAndIsDestroyedBeforeItsReplacementReturns) {
  const auto text = std::make_shared<std::string>();
  set_log_sink([text](LogLevel, std::string_view line) {
    std::this_thread::sleep_for(milliseconds(5));
    *text += line;
    if (line == "2") throw std::runtime_error("a sink may fail");
  });
  for (int count = 0; count < 5; ++count) log(LogLevel::info, "{}", count);
  set_log_sink({});
  EXPECT_EQ(*text, "01234");
  EXPECT_EQ(text.use_count(), 1);
}

[[noreturn]] void log_twice_and_exit(milliseconds sink_takes) {
  set_log_sink([=](LogLevel, std::string_view line) {
    std::this_thread::sleep_for(sink_takes);
    std::fputs(std::string(line).c_str(), stderr);
  });
  log(LogLevel::info, "one,");
  log(LogLevel::info, "two");
  std::exit(0);
}

TEST(LogsDeathTest, ExitWaitsForASlowSinkButNotForAStuckOne) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  EXPECT_EXIT(log_twice_and_exit(milliseconds(50)), testing::ExitedWithCode(0), "one,two");
  EXPECT_EXIT(log_twice_and_exit(std::chrono::hours(1)), testing::ExitedWithCode(0), "^$");
}

}  // namespace
}  // namespace longarm
