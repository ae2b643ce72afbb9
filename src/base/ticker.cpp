#include "base/ticker.hpp"

#include <utility>

#include "base/thread_pool.hpp"

namespace longarm {

Ticker::Ticker(const char* thread_name, std::chrono::milliseconds first_pause, Tick tick)
    : thread_(start_thread(thread_name, [this, first_pause, tick = std::move(tick)] {
        for (auto pause = first_pause;; pause = tick()) {
          std::unique_lock lock(mutex_);
          changed_.wait_until(lock, deadline_after(Clock::now(), pause), [this] { return woken_ || stopping_; });
          if (stopping_) return;
          woken_ = false;
        }
      })) {}

Ticker::~Ticker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void Ticker::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

}  // namespace longarm
