#pragma once

#include <atomic>
#include <longarm/detail/pending.hpp>
#include <longarm/error.hpp>
#include <optional>

#include "base/intrusive_list.hpp"

namespace longarm::detail {

class Scheduler;
class Task;

/// Hears when a task ends. It is called inside the event loop, so it runs none of the program's code.
class TaskObserver {
 public:
  virtual void on_task_ended() = 0;

 protected:
  ~TaskObserver() = default;
};

/// A function of the program's, and the number of its handles that don't keep the client alive while a task has it.
struct HeldCallback {
  Callback function;
  unsigned handles = 0;
};

/// While it lives, no task that this thread gives up gets more grace than this.
class GraceLimit {
 public:
  explicit GraceLimit(Duration most);
  GraceLimit(const GraceLimit&) = delete;
  GraceLimit& operator=(const GraceLimit&) = delete;
  ~GraceLimit();

 private:
  Duration outer_;
};

/// The state behind an Operation. While it runs, it is in the list of whatever it waits for.
///
/// Its Operation owns it, or the scheduler once it is detached; either destroys it only after it has ended.
/// All but `ended` and `scheduler` need the client's lock.
class Task : public ListHook {
 public:
  explicit Task(Scheduler& scheduler) : scheduler_(scheduler) {}
  virtual ~Task() = default;

  /// Ends it with `why`, as soon as nothing can touch its memory any more. What is on the wire gets `grace` to finish.
  void give_up(const Error& why, Duration grace = default_grace);
  /// Ends it, with the error that is set, if any. Its callback runs later.
  inline void end();
  void fail(const Error& why);

  /// For one that has succeeded: moves its value to a `std::optional` of its Operation's type.
  virtual void move_value(void* /*slot*/) {}
  /// For one that has asked the scheduler for it: runs the program's code, with the lock released.
  virtual void run_program_step() {}
  /// Whether the calling thread is inside that step, and so can't wait for the task.
  [[nodiscard]] virtual bool in_program_step() const { return false; }

  [[nodiscard]] bool ended() const { return ended_.load(std::memory_order_acquire); }
  [[nodiscard]] Scheduler& scheduler() const { return scheduler_; }

  std::optional<Error> error;
  TaskObserver* observer = nullptr;

 protected:
  virtual void stop(const Error& why, Duration /*grace*/) { fail(why); }
  /// Lets go of the program's memory, and of what others wait for.
  virtual void on_end() {}

  /// For `move_value`.
  template <class T>
  static void put_value(void* slot, T value) {
    static_cast<std::optional<T>*>(slot)->emplace(std::move(value));
  }

 private:
  friend class Scheduler;

  Scheduler& scheduler_;
  std::atomic<bool> ended_ = false;
  bool detached_ = false;
  bool large_ = false;
  std::uint64_t round_ = 0;  // In which it joined the queue of callbacks.
  HeldCallback callback_;
};

}  // namespace longarm::detail
