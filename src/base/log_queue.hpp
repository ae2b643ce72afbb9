#pragma once

#include <condition_variable>
#include <deque>
#include <longarm/log.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/clock.hpp"

namespace longarm {

/// The lines that wait for one sink, and the thread that calls it, which starts with the first line. Thread-safe.
/// No lock is held while the sink runs or is destroyed.
class LogQueue : public std::enable_shared_from_this<LogQueue> {
 public:
  static constexpr std::size_t capacity = 1024;

  explicit LogQueue(std::shared_ptr<const LogSink> sink) : sink_(std::move(sink)) {}

  /// Never waits for the sink. If the queue is full, the line is dropped and counted.
  void push(LogLevel level, std::string text);
  /// Waits, for a bounded time, until the sink has had the lines that were pushed before.
  void flush();
  /// Flushes, and drops what is left. After this no call of the sink begins, and the thread ends.
  void close();

 private:
  struct Line {
    LogLevel level;
    std::string text;
  };

  void report_dropped_locked();
  void start_thread_once(std::unique_lock<std::mutex>& lock);
  void deliver();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<const LogSink> sink_;  ///< Null once closed.
  std::deque<Line> lines_;
  std::uint64_t queued_ = 0;
  std::uint64_t delivered_ = 0;
  std::uint64_t dropped_ = 0;  ///< Since the last line in the queue.
  bool has_thread_ = false;
  std::thread::id thread_;
  TimePoint call_began_ = never;  ///< `never` between calls of the sink.
};

}  // namespace longarm
