#pragma once

#include <atomic>
#include <longarm/error.hpp>
#include <optional>

#include "base/thread_pool.hpp"
#include "loop/event_loop.hpp"

namespace longarm::detail {

/// Work on a helper thread that uses the program's memory. Unlike a `BackgroundJob`, it is waited for when it is
/// stopped, so it may refer to its task. Its methods need the client's lock.
class HelperStep {
 public:
  /// It returns soon after `stopping` is set.
  using Work = std::function<void(const std::atomic<bool>& stopping)>;
  /// Gets what the work threw, if anything. It runs inside the event loop.
  using OnDone = std::function<void(std::optional<Error>)>;

  void start(ThreadPool& helpers, loop::EventLoop& loop, Work work, OnDone on_done);
  /// Sets `stopping`, and doesn't wait. Only between `start` and the end.
  void ask_to_stop();
  /// Returns when the work isn't running, and never will be. Gives its own outcome if it had finished, or else `why`.
  /// `on_done` is dropped.
  std::optional<Error> stop(const Error& why);

 private:
  struct Job;
  std::shared_ptr<Job> job_;
};

}  // namespace longarm::detail
