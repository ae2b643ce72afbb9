#include "client/task/waiters.hpp"

#include <poll.h>

#include "base/error.hpp"

namespace longarm::detail {

Waiters::Waiters(ClientLock& lock, loop::EventLoop& loop) : lock_(lock), loop_(loop) {
  loop.sleep_with([this](int timeout_ms) { sleep(timeout_ms); });
}

void Waiters::wait(const Condition& done, const Condition& interrupt, TimePoint limit) {
  if (driver_ != nullptr) return follow(done, limit);
  drive([&] { return done() || interrupt(); }, limit);
}

void Waiters::drive(const Condition& leave, TimePoint limit) {
  driver_ = &leave;
  const std::unique_ptr<Waiters, void (*)(Waiters*)> resign(this, [](Waiters* self) { self->driver_ = nullptr; });
  while (true) {
    wake_finished();
    loop_.turn(limit);
    if (leave() || (limit != never && Clock::now() >= limit)) return;
    lock_.yield();
    if (leave()) return;
  }
}

void Waiters::follow(const Condition& done, TimePoint limit) {
  Follower self;
  self.done = &done;
  loop_.flush();
  notify();
  followers_.push_back(self);
  const ClientLock::Released released(lock_);  // `self` leaves the list after this, with the lock held again.
  std::unique_lock asleep(self.mutex);
  self.changed.wait_until(asleep, std::min(limit, Clock::now() + std::chrono::hours(1)), [&] { return self.woken; });
}

// The events are fetched afterwards, under the lock: another thread may destroy what they would point to.
void Waiters::sleep(int timeout_ms) {
  std::array<pollfd, 2> watched{{{loop_.fd(), POLLIN, 0}, {driver_wakeup_.fd(), POLLIN, 0}}};
  int failure = 0;
  driver_asleep_ = true;
  {
    const ClientLock::Released released(lock_);
    if (::poll(watched.data(), watched.size(), timeout_ms) < 0) failure = errno;
  }
  if (!std::exchange(driver_asleep_, false)) driver_wakeup_.clear();
  if (failure != 0 && failure != EINTR) throw errno_error("wait for events", failure);
}

void Waiters::notify() {
  wake_finished();
  if (driver_ == nullptr) {
    if (!followers_.empty()) wake(followers_.front());
  } else if (driver_asleep_ && ((*driver_)() || !loop_.prepare_to_sleep())) {
    driver_asleep_ = false;
    driver_wakeup_.signal();
  }
}

void Waiters::wake_finished() {
  for (Follower& follower : followers_) {
    if ((*follower.done)()) wake(follower);
  }
}

void Waiters::wake(Follower& follower) {
  follower.unlink();
  const std::lock_guard lock(follower.mutex);
  follower.woken = true;
  follower.changed.notify_one();
}

}  // namespace longarm::detail
