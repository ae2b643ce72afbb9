#include "base/log.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "base/clock.hpp"
#include "base/text.hpp"

namespace longarm {
namespace {

constexpr unsigned lines_per_period = 20;
constexpr std::chrono::seconds log_period{10};
constexpr int logging_off = 100;

struct Allowance {
  TimePoint period_start;
  unsigned lines = 0;
  unsigned suppressed = 0;
};

struct Logger {
  std::mutex mutex;
  LogSink sink;
  std::map<const char*, Allowance> kinds;
};

// Never destroyed: a static Server may log while the process exits.
Logger& logger() {
  static auto* const instance = new Logger;
  return *instance;
}

std::atomic<int> log_threshold{logging_off};

}  // namespace

void set_log_sink(LogSink sink, LogLevel threshold) {
  const std::lock_guard lock(logger().mutex);
  log_threshold = sink ? static_cast<int>(threshold) : logging_off;
  logger().sink = std::move(sink);
  logger().kinds.clear();
}

bool log_enabled(LogLevel level) noexcept {
  return static_cast<int>(level) >= log_threshold.load(std::memory_order_relaxed);
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    const std::lock_guard lock(logger().mutex);
    if (!logger().sink) return;
    Allowance& allowance = logger().kinds[format.data()];
    if (const TimePoint now = Clock::now(); allowance.lines == 0 || now - allowance.period_start >= log_period) {
      allowance.period_start = now;
      allowance.lines = 0;
    }
    if (allowance.lines == lines_per_period) {
      ++allowance.suppressed;
      return;
    }
    ++allowance.lines;
    std::string line = printable(fmt::vformat(format, args));
    if (allowance.suppressed > 0) line += fmt::format(" ({} like this were not logged)", allowance.suppressed);
    allowance.suppressed = 0;
    logger().sink(level, line);
  } catch (...) {  // A failing sink has nowhere to be reported, and must not stop a server thread.
    return;
  }
}

}  // namespace longarm
