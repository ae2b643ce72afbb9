#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "base/clock.hpp"

namespace longarm {

/// Calls a function again and again, on a thread of its own. Thread-safe.
class Ticker {
 public:
  /// Returns the pause before the next call. It doesn't throw.
  using Tick = std::function<std::chrono::milliseconds()>;

  Ticker(const char* thread_name, std::chrono::milliseconds first_pause, Tick tick);
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  /// Waits for a call that is running.
  ~Ticker();

  /// Cuts the present pause short, or else the next one.
  void wake();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace longarm
