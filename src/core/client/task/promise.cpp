#include <longarm/promise.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "client/engine.hpp"

namespace longarm::detail {

class PromiseTask;

/// What a promise and its task share. Whichever of them claims it first decides the outcome.
struct PromiseState {
  std::mutex mutex;
  std::atomic<bool> claimed = false;  ///< Set under the mutex.
  std::unique_ptr<Value> value;
  std::optional<Error> error;

  std::shared_ptr<loop::Mailbox> mailbox;
  const Scheduler* scheduler = nullptr;  ///< Only to compare with.
  bool is_shared = false;
  const unsigned born = fork_generation();
  PromiseTask* task = nullptr;  ///< While it runs. Under the client's lock.
};

class PromiseTask final : public Task {
 public:
  PromiseTask(Scheduler& scheduler, std::shared_ptr<PromiseState> state, Duration timeout)
      : Task(scheduler), state_(std::move(state)), deadline_(scheduler.loop(), [this, timeout] {
          give_up(make_error(Errc::timed_out, "timed out after {} waiting for a promise to be set",
                             format_duration(timeout)));
        }) {
    deadline_.set(deadline_after(Clock::now(), timeout));
    state_->task = this;
    scheduler.loose_tasks().push_back(*this);
  }
  ~PromiseTask() override {
    if (value_) scheduler().retire_owner(std::move(value_));
  }

  /// After the promise has claimed the state.
  void take_outcome() {
    value_ = std::move(state_->value);
    error = state_->error;
    end();
  }

  HeldCallback on_cancel;

 private:
  void stop(const Error& why, Duration grace) override {
    grace_ = std::min(grace_, grace);
    if (error) return;  // Its cancellation is queued, or running.
    std::unique_lock lock(state_->mutex);
    const bool was_set = state_->claimed.exchange(true);
    lock.unlock();
    if (was_set) return take_outcome();
    error = why;
    on_cancel.function ? scheduler().queue_cancellation(*this) : end();
  }

  void run_program_step() override {
    Callback cancel = scheduler().release(on_cancel);
    step_thread_ = pthread_self();
    {
      const GraceLimit limit(grace_);  // For the operations that it stops in turn.
      const Scheduler::Unlocked outside(scheduler());
      try {
        Pending none;
        cancel(none);
      } catch (const std::exception& failure) {
        log(LogLevel::error, "a promise's on_cancel threw: {}", failure.what());
      }
      cancel = {};
    }
    step_thread_.reset();
    end();
  }
  [[nodiscard]] bool in_program_step() const override { return step_thread_ == pthread_self(); }

  void move_value(void* slot) override { value_->move_to(slot); }

  void on_end() override {
    deadline_.cancel();
    state_->task = nullptr;
    if (on_cancel.function) scheduler().retire(on_cancel);
  }

  std::shared_ptr<PromiseState> state_;
  loop::Timer deadline_;
  std::unique_ptr<Value> value_;
  std::optional<pthread_t> step_thread_;
  Duration grace_ = Duration::max();
};

PromiseCore::PromiseCore(const Client& client, const WaitOptions& options) : state_(std::make_shared<PromiseState>()) {
  Engine& engine = Internal::engine(client).get();
  Scheduler& scheduler = engine.scheduler();
  const Scheduler::Entry entry(scheduler);
  state_->mailbox = scheduler.loop().mailbox();
  state_->scheduler = &scheduler;
  state_->is_shared = scheduler.shared();
  Task& task = scheduler.make<PromiseTask>(scheduler, state_, options.timeout.value_or(engine.options().timeout));
  operation_ = Pending(task);
  if (scheduler.closed()) task.give_up(closed_error("client"));
}

PromiseCore::~PromiseCore() {
  if (!state_->claimed) settle(nullptr, Error(Errc::cancelled, "the promise was dropped with nothing set"));
}

Pending PromiseCore::take_operation(Callback&& on_cancel) {
  Scheduler& scheduler = Internal::task(operation_).scheduler();
  const Scheduler::Entry entry(scheduler);
  if (state_->task != nullptr) state_->task->on_cancel = scheduler.hold(std::move(on_cancel), 0);
  return std::move(operation_);
}

bool PromiseCore::settle(std::unique_ptr<Value> value, std::optional<Error> error) {
  if (forked_since(state_->born)) return false;
  {
    const std::lock_guard lock(state_->mutex);
    if (state_->claimed.exchange(true)) return false;
    state_->value = std::move(value);
    state_->error = std::move(error);
  }
  const auto finish = [state = state_] {
    if (state->task != nullptr) state->task->take_outcome();
  };
  loop::Mailbox& mailbox = *state_->mailbox;
  if (Scheduler::is_in_coroutine(state_->scheduler)) {
    finish();
  } else if (!state_->is_shared && Scheduler::is_delivering(state_->scheduler)) {
    mailbox.post_from_inside(finish);
  } else {
    mailbox.post(finish);
  }
  return true;
}

}  // namespace longarm::detail
