#include "client/task/scheduler.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm::detail {
namespace {

thread_local const Scheduler* delivering = nullptr;

}  // namespace

Scheduler::Scheduler(Engine& engine, std::atomic<std::size_t>& references, bool shared)
    : engine_(engine), references_(references), lock_(shared) {
  if (shared) waiters_.emplace(lock_, loop_);
}

void Scheduler::fail_inherited() {
  fail(Errc::invalid_argument,
       "this client was made before the process forked, and belongs to the parent; make a new one in the child");
}

void Scheduler::fail_second_thread() {
  fail(Errc::invalid_argument,
       "two threads are using one client at once; set ClientOptions::shared, or give each thread a client");
}

void Scheduler::log_fault(const std::exception& error) noexcept { log(LogLevel::error, "{}", error.what()); }

HeldCallback Scheduler::hold(Callback&& function, unsigned handles) {
  LONGARM_INVARIANT(references_ > handles);
  if (handles > 0) references_ -= handles;
  return {std::move(function), handles};
}

Callback Scheduler::release(HeldCallback& held) {
  if (held.handles > 0) references_ += std::exchange(held.handles, 0);
  return std::move(held.function);
}

void Scheduler::set_callback(Task& task, HeldCallback&& callback, bool detached) {
  if (task.callback_.function) retire(task.callback_);
  task.callback_ = std::move(callback);
  task.detached_ = detached;
  if (!task.ended()) return;
  if (closed_ && detached) return destroy(task);  // Nobody will poll again.
  task.unlink();
  if (task.callback_.function || detached) queue_callback(task);
}

void Scheduler::tidy_and_leave() noexcept {
  if (!batching()) {
    loop_.flush();
    keep_fd_true(true);
  }
  notify_waiters();
  const std::vector<Callback> retired = std::exchange(retired_, {});
  lock_.unlock();
}

void Scheduler::notify_waiters() noexcept {
  try {
    if (waiters_) waiters_->notify();
  } catch (const Error& error) {
    log_fault(error);
  }
}

void Scheduler::keep_fd_true(bool with_callbacks) noexcept {
  if (!fd_in_use_) return;
  try {
    const bool due = !cancellations_.empty() || (with_callbacks && !callbacks_.empty());
    if (due || !loop_.prepare_to_sleep()) loop_.wake();
  } catch (const Error& error) {
    log_fault(error);
    loop_.wake();
  }
}

void Scheduler::poll_loop() noexcept {
  try {
    loop_.poll();
  } catch (const std::exception& error) {
    log_fault(error);
  }
}

bool Scheduler::is_delivering(const Scheduler* scheduler) { return scheduler != nullptr && delivering == scheduler; }

void Scheduler::destroy_retired() {
  std::vector<Callback> retired = std::exchange(retired_, {});
  const Unlocked outside(*this);
  retired.clear();
}

// Tasks that end meanwhile wait for the next round, so that callbacks that start one another can't hold the thread.
std::size_t Scheduler::deliver(Runs runs) {
  struct Delivery {
    explicit Delivery(Scheduler& its_scheduler) : scheduler(its_scheduler) { ++scheduler.deliveries_; }
    ~Delivery() {
      --scheduler.deliveries_;
      delivering = outer;
    }
    Scheduler& scheduler;
    const Scheduler* outer = std::exchange(delivering, &scheduler);
  } const delivery(*this);

  if (waiters_) keep_fd_true(false);  // Another thread may wait on it while a callback takes its time.
  while (!cancellations_.empty()) cancellations_.pop_front().run_program_step();
  std::size_t count = 0;
  if (runs == Runs::callbacks) {
    const std::uint64_t round = round_++;
    while (!callbacks_.empty() && callbacks_.front().round_ <= round)
      count += deliver_one(callbacks_.pop_front()) ? 1 : 0;
  }
  if (!retired_.empty()) destroy_retired();
  return count;
}

// Returns whether a callback ran.
bool Scheduler::deliver_one(Task& task) {
  if (!task.ended()) {
    task.run_program_step();
    return false;
  }
  const bool detached = std::exchange(task.detached_, false);
  if (!task.callback_.function) {
    if (detached) destroy(task);
    return false;
  }
  Callback released = release(task.callback_);
  const Unlocked outside(*this);
  Pending owner = detached ? Pending(task) : Pending();
  Callback callback = std::move(released);  // Destroyed before the lock is taken again.
  callback(owner);
  return true;
}

std::size_t Scheduler::poll() {
  // A program that spins on this pays for a system call only now and then.
  if (const TimePoint now = Clock::now(); fd_in_use_ || now - last_full_poll_ > 50us) {
    last_full_poll_ = now;
    loop_.poll();
  } else {
    loop_.turn(now);
  }
  return program_due(Runs::callbacks) ? deliver(Runs::callbacks) : 0;
}

std::size_t Scheduler::wait(Duration timeout) {
  const TimePoint limit = deadline_after(Clock::now(), timeout);
  const auto any_ended = [this, before = tasks_ended_] { return tasks_ended_ != before || closed_; };
  if (program_due(Runs::callbacks)) return poll();
  do {
    wait_once(any_ended, closed_ ? TimePoint() : limit, Runs::callbacks);
  } while (!any_ended() && !program_due(Runs::callbacks) && Clock::now() < limit);
  return program_due(Runs::callbacks) ? deliver(Runs::callbacks) : 0;
}

int Scheduler::fd() {
  fd_in_use_ = true;
  return loop_.fd();
}

void Scheduler::finish() {
  while (program_due(Runs::callbacks)) deliver(Runs::callbacks);
}

void Scheduler::abandon() {
  while (program_due(Runs::callbacks)) {
    deliver(Runs::cancellations);
    if (callbacks_.empty()) continue;
    Task& task = callbacks_.pop_front();
    if (!task.ended()) {
      task.give_up({Errc::cancelled, "the client was dropped"});
    } else if (task.detached_) {
      destroy(task);
    }
  }
}

}  // namespace longarm::detail
