#include "client/task/client_lock.hpp"

#include <thread>

namespace longarm::detail {

void ClientLock::lock() {
  if (held_here()) {
    ++nesting_;
  } else if (!shared_) {
    while (!try_lock()) std::this_thread::sleep_for(std::chrono::microseconds(100));
  } else {
    if (!mutex_.try_lock()) {
      ++arrivals_;
      mutex_.lock();
      ++admissions_;
    }
    owner_.store(pthread_self(), std::memory_order_relaxed);
  }
}

void ClientLock::yield() {
  const unsigned arrived = arrivals_.load(std::memory_order_relaxed);
  if (arrived == admissions_.load(std::memory_order_relaxed)) return;
  const Released released(*this);
  while (static_cast<int>(arrived - admissions_) > 0) std::this_thread::yield();
}

}  // namespace longarm::detail
