#pragma once

#include <list>
#include <longarm/coroutine.hpp>
#include <longarm/promise.hpp>
#include "base/at_exit.hpp"

namespace longarm {

/// A condition variable for the coroutines of one client. It outlives its waits.
class Condition {
 public:
  /// Ends at the next `notify_all`, or after `limit`.
  Operation<void> wait(const Client& client, Duration limit = Duration::max()) {
    const auto place = waiters_.emplace(waiters_.end(), client, WaitOptions{limit});
    const AtExit leave([&] { waiters_.erase(place); });
    Result<void> woken = co_await place->operation().as_result();
    if (!woken && woken.error().errc() != Errc::timed_out) woken.value();
  }

  void notify_all() {
    for (const Promise<void>& waiter : waiters_) waiter.set_value();
  }

 private:
  std::list<Promise<void>> waiters_;
};

}  // namespace longarm
