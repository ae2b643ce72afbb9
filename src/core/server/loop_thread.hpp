#pragma once

#include <thread>

#include "loop/event_loop.hpp"

namespace longarm::detail {

/// Runs an event loop on a server thread, from construction to destruction.
class LoopThread {
 public:
  /// At its end, the thread goes on for a moment while `unfinished` holds.
  LoopThread(loop::EventLoop& loop, const char* name, std::function<bool()> unfinished = {});
  LoopThread(const LoopThread&) = delete;
  LoopThread& operator=(const LoopThread&) = delete;
  ~LoopThread();

  /// The loop that the calling thread runs, if it is a server's.
  static loop::EventLoop* current();

  /// Runs `step` on the thread and waits for it. What it throws comes out here.
  void run(const std::function<void()>& step) const;

 private:
  void turn(TimePoint limit) noexcept;

  loop::EventLoop& loop_;
  bool stopping_ = false;  // The thread's own.
  std::thread thread_;
};

}  // namespace longarm::detail
