#pragma once

#include <longarm/operation.hpp>

#include "base/error.hpp"
#include "base/thread_pool.hpp"
#include "loop/event_loop.hpp"

namespace longarm::detail {

/// Runs a step that can block on a helper thread, and hands its outcome to the client's loop.
/// Destroying it, or starting it again, drops the outcome.
template <class T>
class BackgroundJob {
 public:
  using OnDone = std::function<void(Result<T>)>;

  /// `job` owns all that it uses.
  void start(ThreadPool& helpers, loop::EventLoop& loop, std::function<T()> job, OnDone on_done) {
    on_done_ = std::make_shared<OnDone>(std::move(on_done));
    helpers.run([run = std::move(job), mailbox = loop.mailbox(), waiter = std::weak_ptr(on_done_)] {
      if (waiter.expired()) return;
      mailbox->post([waiter, outcome = outcome_of(run)]() mutable {
        if (const auto callback = waiter.lock()) (*callback)(std::move(outcome));
      });
    });
  }
  void cancel() { on_done_.reset(); }

 private:
  static Result<T> outcome_of(const std::function<T()>& job) {
    try {
      return job();
    } catch (...) {
      return current_error("a background job");
    }
  }

  std::shared_ptr<OnDone> on_done_;
};

}  // namespace longarm::detail
