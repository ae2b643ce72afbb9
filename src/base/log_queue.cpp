#include "base/log_queue.hpp"

#include <cxxabi.h>

#include <utility>

#include "base/error.hpp"
#include "base/thread_pool.hpp"

namespace longarm {
namespace {

/// Counted from the start of the sink's current call, so that several flushes of a stuck sink don't add up.
constexpr std::chrono::seconds longest_flush{2};

void call_sink(const LogSink& sink, LogLevel level, std::string_view text) {
  try {
    sink(level, text);
  } catch (const abi::__forced_unwind&) {  // The sink ended its thread, as an interpreter that is exiting does.
    throw;
  } catch (...) {  // A failing sink has nowhere to be reported.
    return;
  }
}

}  // namespace

void LogQueue::push(LogLevel level, std::string text) {
  std::unique_lock lock(mutex_);
  if (!sink_) return;
  if (lines_.size() >= capacity) {
    ++dropped_;
  } else {
    lines_.push_back({level, std::move(text)});
    ++queued_;
    changed_.notify_all();
  }
  start_thread_once(lock);
}

void LogQueue::flush() {
  std::unique_lock lock(mutex_);
  if (thread_ == std::this_thread::get_id()) return;
  const std::uint64_t wanted = queued_ + (dropped_ > 0 ? 1 : 0);
  if (delivered_ == wanted) return;
  start_thread_once(lock);
  if (!has_thread_) return;
  const TimePoint limit = std::min(Clock::now(), call_began_) + longest_flush;
  changed_.wait_until(lock, limit, [&] { return delivered_ >= wanted || !sink_; });
}

void LogQueue::close() {
  flush();
  std::shared_ptr<const LogSink> released;
  std::unique_lock lock(mutex_);
  released.swap(sink_);
  changed_.notify_all();
  // A line that was pushed during the flush may be on its way to the sink.
  if (call_began_ == never || thread_ == std::this_thread::get_id()) return;
  const TimePoint limit = call_began_ + longest_flush;
  changed_.wait_until(lock, limit, [&] { return call_began_ == never; });
}

void LogQueue::report_dropped_locked() {
  if (dropped_ == 0) return;
  lines_.push_back(
      {LogLevel::warning, fmt::format("{} log lines were dropped, because the log's reader fell behind", dropped_)});
  ++queued_;
  dropped_ = 0;
}

// If the host has no thread to spare, the lines wait, and the next one tries again.
void LogQueue::start_thread_once(std::unique_lock<std::mutex>& lock) {
  if (std::exchange(has_thread_, true)) return;
  lock.unlock();
  bool started = true;
  try {
    start_thread("longarm-log", [self = shared_from_this()] { self->deliver(); }).detach();
  } catch (const std::exception&) {
    started = false;
  }
  lock.lock();
  has_thread_ = started;
}

void LogQueue::deliver() {
  std::unique_lock lock(mutex_);
  thread_ = std::this_thread::get_id();
  while (true) {
    changed_.wait(lock, [&] { return !sink_ || !lines_.empty(); });
    if (!sink_) return;
    const Line line = std::move(lines_.front());
    lines_.pop_front();
    report_dropped_locked();
    std::shared_ptr<const LogSink> sink = sink_;
    call_began_ = Clock::now();
    lock.unlock();
    call_sink(*sink, line.level, line.text);
    sink.reset();
    lock.lock();
    call_began_ = never;
    ++delivered_;
    changed_.notify_all();
  }
}

}  // namespace longarm
