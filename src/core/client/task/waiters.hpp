#pragma once

#include <condition_variable>
#include <functional>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "base/intrusive_list.hpp"
#include "client/task/client_lock.hpp"
#include "loop/event_loop.hpp"

namespace longarm::detail {

/// The threads that wait inside a shared client. One of them, the driver, turns the event loop for all; the others
/// sleep until their condition holds or the driver leaves. Every method needs the lock, and none sleeps with it.
class Waiters {
 public:
  /// Any thread that holds the lock may ask it.
  using Condition = std::function<bool()>;

  Waiters(ClientLock& lock, loop::EventLoop& loop);

  [[nodiscard]] bool any() const { return driver_ != nullptr || !followers_.empty(); }

  /// Returns when `done` holds, at `limit`, or when it is time to look again. The driver also leaves for `interrupt`.
  void wait(const Condition& done, const Condition& interrupt, TimePoint limit);

  /// Before the lock is released: wakes each thread that has reason to go on, and finds a driver if there is none.
  void notify();

 private:
  struct Follower : ListHook {
    const Condition* done = nullptr;
    std::mutex mutex;
    std::condition_variable changed;
    bool woken = false;
  };

  void drive(const Condition& leave, TimePoint limit);
  void follow(const Condition& done, TimePoint limit);
  void sleep(int timeout_ms);
  void wake_finished();
  static void wake(Follower& follower);

  ClientLock& lock_;
  loop::EventLoop& loop_;
  const Condition* driver_ = nullptr;  // When the driver leaves.
  bool driver_asleep_ = false;
  Wakeup driver_wakeup_;  // Only the driver clears it, so no other thread's poll can swallow a wake-up.
  IntrusiveList<Follower> followers_;
};

}  // namespace longarm::detail
