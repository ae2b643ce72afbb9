#pragma once

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace longarm::detail {

/// Keeps threads apart inside a client. The thread that holds it may take it again.
///
/// On a shared client, a thread waits for its turn. Otherwise `try_lock` only finds out that there is another.
class ClientLock {
 public:
  explicit ClientLock(bool shared) : shared_(shared) {}

  [[nodiscard]] bool shared() const { return shared_; }
  [[nodiscard]] bool held_here() const { return owner_.load(std::memory_order_relaxed) == pthread_self(); }
  [[nodiscard]] bool nested() const { return nesting_ > 0; }

  /// False if the client isn't shared, and another thread is inside it.
  bool try_lock() {
    if (shared_) {
      lock();
      return true;
    }
    const pthread_t self = pthread_self();
    pthread_t owner = nobody;
    if (owner_.compare_exchange_strong(owner, self, std::memory_order_acquire)) return true;
    if (owner == self) ++nesting_;
    return owner == self;
  }
  /// Waits for another thread to leave, shared or not.
  void lock();
  void unlock() {
    if (nesting_ > 0) {
      --nesting_;
      return;
    }
    owner_.store(nobody, std::memory_order_release);
    if (shared_) mutex_.unlock();
  }

  /// Lets the threads that wait for the lock have it first. A mutex alone would let a busy thread keep it.
  void yield();

  /// Gives the lock up, however often it has been taken, for as long as it lives.
  class Released {
   public:
    explicit Released(ClientLock& lock) : lock_(lock), nesting_(std::exchange(lock.nesting_, 0)) { lock.unlock(); }
    Released(const Released&) = delete;
    Released& operator=(const Released&) = delete;
    ~Released() {
      lock_.lock();
      lock_.nesting_ = nesting_;
    }

   private:
    ClientLock& lock_;
    unsigned nesting_;
  };

 private:
  static constexpr pthread_t nobody = 0;

  const bool shared_;
  std::atomic<pthread_t> owner_ = nobody;
  unsigned nesting_ = 0;
  std::mutex mutex_;
  // Threads that found the mutex taken, and those of them that have had it since.
  std::atomic<unsigned> arrivals_ = 0;
  std::atomic<unsigned> admissions_ = 0;
};

}  // namespace longarm::detail
