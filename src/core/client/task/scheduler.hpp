#pragma once
// A client's tasks, the threads that wait for them, and the delivery of their callbacks.
//
// The program's code never runs inside the event loop, and only its coroutines run under the lock. A task that ends
// there is queued, and its callback runs afterwards; the program's closures and owners are destroyed afterwards too.

#include <vector>

#include "base/fork.hpp"
#include "base/invariant.hpp"
#include "client/task/client_lock.hpp"
#include "client/task/task.hpp"
#include "client/task/task_slots.hpp"
#include "client/task/waiters.hpp"
#include "loop/event_loop.hpp"

namespace longarm::detail {

class Scheduler {
 public:
  /// A thread's stay inside the client. When it ends, what has been scheduled is posted.
  class Entry {
   public:
    /// For a destructor, which can't be refused.
    struct Waiting {};

    /// Throws `invalid_argument` in a forked child, or if another thread is inside a client that isn't shared.
    explicit Entry(Scheduler& scheduler) : scheduler_(scheduler) {
      scheduler.check_process();
      if (!scheduler.lock_.try_lock()) fail_second_thread();
    }
    Entry(Scheduler& scheduler, Waiting) : scheduler_(scheduler) { scheduler.lock_.lock(); }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { scheduler_.leave(); }

   private:
    Scheduler& scheduler_;
  };

  /// Releases the lock while the program's code runs.
  class Unlocked {
   public:
    explicit Unlocked(Scheduler& scheduler) : released_((scheduler.notify_waiters(), scheduler.lock_)) {}

   private:
    ClientLock::Released released_;
  };

  /// Marks a step of a coroutine, which keeps the lock.
  class InCoroutine {
   public:
    explicit InCoroutine(const Scheduler& scheduler) : outer_(std::exchange(running_coroutine, &scheduler)) {}
    InCoroutine(const InCoroutine&) = delete;
    InCoroutine& operator=(const InCoroutine&) = delete;
    ~InCoroutine() { running_coroutine = outer_; }

   private:
    const Scheduler* outer_;
  };

  /// Which of the program's code a wait runs. Cancellations always run, because a task ends only after its own.
  enum class Runs : bool { cancellations, callbacks };

  /// `references` counts what keeps `engine` alive.
  Scheduler(Engine& engine, std::atomic<std::size_t>& references, bool shared);

  [[nodiscard]] Engine& engine() const { return engine_; }
  loop::EventLoop& loop() { return loop_; }
  /// Whether this is a forked child's copy, which must be left alone.
  [[nodiscard]] bool inherited() const { return forked_since(born_); }
  void check_process() const {
    if (inherited()) [[unlikely]]
      fail_inherited();
  }

  /// Has the next operation catch up, pause or no pause. Thread-safe.
  void expect_news() { news_ = true; }

  /// As `std::make_shared`, for a part that handles own: it is destroyed under the lock, and never in a forked child.
  template <class T, class... Args>
  std::shared_ptr<T> make_part(Args&&... args) {
    return {new T(std::forward<Args>(args)...), [this](T* part) {
              if (inherited()) return;
              const Entry entry(*this, Entry::Waiting());
              delete part;
            }};
  }

  // All the rest needs an Entry.

  template <class T, class... Args>
  T& make(Args&&... args) {
    static_assert(sizeof(T) <= TaskSlots::large);
    constexpr bool large = sizeof(T) > TaskSlots::small;
    void* const slot = slots_.take(large);
    try {
      T* const task = new (slot) T(std::forward<Args>(args)...);
      task->large_ = large;
      return *task;
    } catch (...) {
      slots_.give_back(slot, large);
      throw;
    }
  }
  /// One that has succeeded already.
  Task& make_ended() {
    Task& task = make<Task>(*this);
    task.end();
    return task;
  }
  void destroy(Task& task) {
    LONGARM_INVARIANT(lock_.held_here() && task.ended());
    if (task.callback_.function) retire(task.callback_);
    const bool large = task.large_;
    void* const slot = dynamic_cast<void*>(&task);
    task.~Task();
    slots_.give_back(slot, large);
  }
  void ended(Task& task) {
    LONGARM_INVARIANT(lock_.held_here());
    ++tasks_ended_;
    if (task.observer != nullptr) return task.observer->on_task_ended();
    if (task.callback_.function || task.detached_) queue_callback(task);
  }
  [[nodiscard]] std::uint64_t tasks_ended() const { return tasks_ended_; }
  /// Running tasks that belong to no connection or region.
  IntrusiveList<Task>& loose_tasks() { return loose_tasks_; }

  /// The callback, if any, runs after the task has ended. A detached task is then the scheduler's to destroy.
  void set_callback(Task& task, HeldCallback&& callback, bool detached);
  /// For a task that has ended, or has asked for `run_program_step`.
  void queue_callback(Task& task) {
    task.round_ = round_;
    callbacks_.push_back(task);
  }
  void queue_cancellation(Task& task) { cancellations_.push_back(task); }

  /// From `hold` until `release`, a callback's handles don't keep the client alive.
  HeldCallback hold(Callback&& function, unsigned handles);
  Callback release(HeldCallback& held);
  /// Destroys something of the program's, once the lock is released.
  void retire(HeldCallback& held) { retired_.push_back(release(held)); }
  template <class Owner>
  void retire_owner(Owner owner) {
    retired_.emplace_back([kept = std::move(owner)](Pending&) {});
  }

  /// Before a new operation: after a pause, takes in what has happened, a lost connection above all.
  void catch_up() noexcept {
    const TimePoint now = coarse_now();
    if (std::exchange(caught_up_until_, now + longest_pause) < now || news_.load(std::memory_order_relaxed))
        [[unlikely]] {
      news_ = false;
      poll_loop();
    }
  }
  /// The same from inside the loop, which has nothing to take in.
  void note_caught_up() { caught_up_until_ = coarse_now() + longest_pause; }
  /// When the timeout of an operation that has just caught up starts to run. A long one may start a tick late.
  [[nodiscard]] TimePoint start_of(Duration timeout) const {
    return timeout >= 100 * longest_tick ? caught_up_until_ - (longest_pause - longest_tick) : Clock::now();
  }
  /// Whether this thread is inside a callback. What callbacks start is posted after the last of them, in one batch.
  [[nodiscard]] bool batching() const { return deliveries_ > 0 && is_delivering(this); }

  /// Waits until `done` holds or some of the program's code is due, and runs none of that. It may return sooner.
  template <class Done>
  void wait_once(const Done& done, TimePoint limit, Runs runs) noexcept {
    try {
      if (waiters_)
        return waiters_->wait(
            std::cref(done), [this, runs] { return program_due(runs); }, limit);
      do {
        loop_.turn(limit);
      } while (!done() && !program_due(runs) && (limit == never || Clock::now() < limit));
    } catch (const std::exception& error) {
      log_fault(error);
    }
  }
  [[nodiscard]] bool program_due(Runs runs) const {
    return (runs == Runs::callbacks && !callbacks_.empty()) || !cancellations_.empty() || !retired_.empty();
  }

  // These run the program's code, which may drop any handle: the caller holds a reference of its own to the engine.

  /// Returns `done()`. What a callback throws comes out here.
  template <class Done>
  bool run_until(const Done& done, TimePoint limit = never, Runs runs = Runs::callbacks) {
    bool in_time = true;
    while (in_time && !done()) {
      if (!program_due(runs)) wait_once(done, limit, runs);
      if (program_due(runs)) deliver(runs);
      in_time = limit == never || Clock::now() < limit;
    }
    return done();
  }
  /// As those of `Client`.
  std::size_t poll();
  std::size_t wait(Duration timeout);
  int fd();
  /// For a client that closes, whose tasks have all been given up: runs the callbacks that are due, and takes no more.
  void finish();
  /// The same for one that has been dropped: its callbacks are destroyed without being called.
  void abandon();
  [[nodiscard]] bool closed() const { return closed_; }
  void refuse_new_work() { closed_ = true; }

  /// Whether this thread is inside a callback of that client, which may have gone. It needs no Entry.
  static bool is_delivering(const Scheduler* scheduler);
  /// The same for a coroutine, so that the thread has the lock and is outside the event loop.
  static bool is_in_coroutine(const Scheduler* scheduler) {
    return running_coroutine == scheduler && scheduler->lock_.held_here();
  }
  [[nodiscard]] bool shared() const { return lock_.shared(); }

  static void log_fault(const std::exception& error) noexcept;

 private:
  static constexpr auto longest_pause = 100ms;
  static inline thread_local const Scheduler* running_coroutine = nullptr;

  [[noreturn]] static void fail_inherited();
  [[noreturn]] static void fail_second_thread();

  void leave() noexcept {
    const bool more = loop_.flush_due() || fd_in_use_ || !retired_.empty() || (waiters_ && waiters_->any());
    if (more && !lock_.nested()) return tidy_and_leave();
    lock_.unlock();
  }
  void tidy_and_leave() noexcept;
  void notify_waiters() noexcept;
  void keep_fd_true(bool with_callbacks) noexcept;
  void poll_loop() noexcept;
  std::size_t deliver(Runs runs);
  bool deliver_one(Task& task);
  void destroy_retired();

  Engine& engine_;
  std::atomic<std::size_t>& references_;
  const unsigned born_ = fork_generation();
  ClientLock lock_;
  loop::EventLoop loop_;
  std::optional<Waiters> waiters_;  // Of a shared client.
  TaskSlots slots_;
  IntrusiveList<Task> loose_tasks_;
  IntrusiveList<Task> callbacks_;
  IntrusiveList<Task> cancellations_;
  std::vector<Callback> retired_;
  unsigned deliveries_ = 0;  // Threads that are running callbacks.
  bool fd_in_use_ = false;
  bool closed_ = false;
  std::atomic<bool> news_ = false;
  std::uint64_t round_ = 0;
  std::uint64_t tasks_ended_ = 0;
  TimePoint caught_up_until_;
  TimePoint last_full_poll_;
};

inline void Task::end() {
  LONGARM_INVARIANT(!ended());
  unlink();
  on_end();
  ended_.store(true, std::memory_order_release);
  scheduler_.ended(*this);
}

}  // namespace longarm::detail
