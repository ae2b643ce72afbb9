#include "base/log.hpp"

#include <atomic>
#include <cstdlib>
#include <map>
#include <optional>
#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log_queue.hpp"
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

class Logger {
 public:
  explicit Logger(LogSink sink) : sink_(std::make_shared<const LogSink>(std::move(sink))) {}

  /// A forked child starts a queue of its own: the lines that it inherited are the parent's to deliver.
  std::shared_ptr<LogQueue> queue() {
    if (!queue_ || forked_since(queue_born_)) {
      queue_ = make_process_owned<LogQueue>(sink_);
      queue_born_ = fork_generation();
    }
    return queue_;
  }

  /// Nothing if this kind has had its share of lines; otherwise how many were left out before this one.
  std::optional<unsigned> admit(const char* kind) {
    Allowance& allowance = kinds_[kind];
    if (const TimePoint now = Clock::now(); allowance.lines == 0 || now - allowance.period_start >= log_period) {
      allowance.period_start = now;
      allowance.lines = 0;
    }
    if (allowance.lines == lines_per_period) {
      ++allowance.suppressed;
      return std::nullopt;
    }
    ++allowance.lines;
    return std::exchange(allowance.suppressed, 0);
  }

 private:
  std::shared_ptr<const LogSink> sink_;
  std::shared_ptr<LogQueue> queue_;
  unsigned queue_born_ = 0;
  std::map<const char*, Allowance> kinds_;
};

constinit ForkSafeMutex logger_mutex;
Logger* logger = nullptr;  // The last is never destroyed: a static Server may log while the process exits.
std::atomic<int> log_threshold{logging_off};

}  // namespace

void set_log_sink(LogSink sink, LogLevel threshold) {
  // For each sink, so that the flush comes before the destruction of any static object that this sink uses.
  if (sink && std::atexit(flush_log) != 0) throw errno_error("arrange to flush the log", ENOMEM);
  std::unique_ptr<Logger> other = sink ? std::make_unique<Logger>(std::move(sink)) : nullptr;
  {
    const std::lock_guard lock(logger_mutex);
    log_threshold = other ? static_cast<int>(threshold) : logging_off;
    other.reset(std::exchange(logger, other.release()));
  }
  if (other) other->queue()->close();
}

bool log_enabled(LogLevel level) noexcept {
  return static_cast<int>(level) >= log_threshold.load(std::memory_order_relaxed);
}

void flush_log() noexcept {
  try {
    std::unique_lock lock(logger_mutex);
    if (logger == nullptr) return;
    const std::shared_ptr<LogQueue> queue = logger->queue();
    lock.unlock();
    queue->flush();
  } catch (const std::exception&) {  // Out of memory, with nowhere to say so.
    return;
  }
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  try {
    std::unique_lock lock(logger_mutex);
    const std::optional<unsigned> left_out = logger == nullptr ? std::nullopt : logger->admit(format.data());
    if (!left_out) return;
    const std::shared_ptr<LogQueue> queue = logger->queue();
    lock.unlock();
    std::string line = printable(fmt::vformat(format, args));
    if (*left_out > 0) line += fmt::format(" ({} like this were not logged)", *left_out);
    queue->push(level, std::move(line));
  } catch (const std::exception&) {  // Out of memory, with nowhere to say so.
    return;
  }
}

}  // namespace longarm
