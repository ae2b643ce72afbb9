#pragma once

#include <utility>

#include "base/thread_pool.hpp"

namespace longarm::detail {

/// Frees things on behalf of threads that must not do so themselves. Unmapping or deregistering a large region takes
/// hundreds of milliseconds, and the destructor of an owner or a handler is the program's code. Thread-safe.
class Reclaimer {
 public:
  /// While one lives, its thread hands its freeing over. Every serving thread has one.
  class Scope {
   public:
    Scope() : before_(std::exchange(hands_over, true)) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { hands_over = before_; }

   private:
    bool before_;
  };

  /// Runs and destroys `job`: in the background within a `Scope`, and otherwise at once.
  void run(std::function<void()> job) {
    if (!hands_over || pool_.try_run(job) == 0) job();
  }
  template <class Garbage>
  void drop(Garbage garbage) {
    if (hands_over) run([kept = std::make_shared<Garbage>(std::move(garbage))] {});
  }
  /// Waits for what has been handed over. From then on, every thread frees for itself.
  void finish() { pool_.finish(); }

 private:
  static inline thread_local bool hands_over = false;

  ThreadPool pool_{"longarm-free", 1, ThreadPool::Ending::finish};
};

}  // namespace longarm::detail
