#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace longarm::cli {

/// Does writes in order, on a thread of its own, while the next pieces are fetched.
class BackgroundWriter {
 public:
  BackgroundWriter();

  void add(std::function<void()> write);
  // Both throw what a write threw.
  /// How many haven't ended.
  std::size_t backlog();
  void wait_until_at_most(std::size_t backlog);

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> waiting_;
  std::size_t awaited_backlog_ = 0;
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace longarm::cli
