#pragma once
// The signals that `serve` answers.

#include <condition_variable>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>

namespace longarm::cli {

/// Blocks them, in this thread and in all that it starts from now on.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  /// After a failure they work again, since printing it may block. After a clean stop a second one changes nothing.
  ~HeldSignals();

  [[nodiscard]] const sigset_t& set() const { return signals_; }

 private:
  sigset_t signals_{};
};

/// Turns them into requests for the main thread. A load or a copy can take minutes, so a request to stop during one
/// doesn't wait for it: `stop` is called on another thread, and the process ends there with the status that it returns.
class Requests {
 public:
  Requests(const HeldSignals& signals, std::function<int()> stop);
  ~Requests();

  /// True for a reload, false to stop. Meanwhile it calls `work` for as long as that returns true.
  bool wait(const std::function<bool()>& work);

 private:
  void listen(const sigset_t& signals);

  std::function<int()> stop_at_once_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool loading_ = true;
  bool reload_ = false;
  bool stop_ = false;
  bool closing_ = false;
  std::jthread thread_;
};

}  // namespace longarm::cli
