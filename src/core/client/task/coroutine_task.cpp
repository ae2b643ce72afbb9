// The task behind a coroutine that returns an Operation. Its steps run under the client's lock.

#include <longarm/coroutine.hpp>

#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"
#include "client/engine.hpp"

namespace longarm::detail {

class CoroutineTask final : public Task, TaskObserver {
 public:
  CoroutineTask(Scheduler& scheduler, std::coroutine_handle<> frame) : Task(scheduler), frame_(frame) {}
  ~CoroutineTask() override {
    // Parameters and values may hold handles and operations, whose destructors wait.
    if (frame_) scheduler().retire_owner(Frame(frame_.address()));
    if (value) scheduler().retire_owner(std::move(value));
  }

  /// The caller of the coroutine has yet to return, so a frame that ends here is destroyed later.
  void start() {
    step();
    if (frame_.done()) end();
  }

  void suspend_on(std::span<Pending* const> operations, bool needs_all) {
    std::size_t running = 0;
    for (const Pending* operation : operations) {
      if (operation->done()) continue;
      if (&operation->engine() != &scheduler().engine())
        longarm::fail(Errc::invalid_argument, "a coroutine can await only operations of its own client");
      ++running;
    }
    if (running == 0)
      longarm::fail(Errc::invalid_argument, "there is nothing to wait for: every outcome has been taken");
    awaited_ = operations;
    ends_needed_ = needs_all ? running : 1;
    for_each_running([this](Task& task) { task.observer = this; });
  }

  std::unique_ptr<Value> value;

 private:
  struct DestroyFrame {
    void operator()(void* frame) const { std::coroutine_handle<>::from_address(frame).destroy(); }
  };
  using Frame = std::unique_ptr<void, DestroyFrame>;

  void for_each_running(const auto& visit) const {
    for (const Pending* operation : awaited_) {
      if (Task* const task = Internal::task_or_null(*operation); task != nullptr && !task->ended()) visit(*task);
    }
  }

  void step() {
    run_in_frame([this] { frame_.resume(); });
    if (frame_.done()) return;
    scheduler().loose_tasks().push_back(*this);
    if (given_up_) return stop(*given_up_, grace_);
    if (scheduler().closed()) stop({Errc::cancelled, "the client was closed"}, grace_);
  }

  void run_in_frame(const auto& action) {
    const Scheduler::InCoroutine inside(scheduler());
    step_thread_ = pthread_self();
    action();
    step_thread_.reset();
  }

  void stop(const Error& why, Duration grace) override {
    if (!given_up_) given_up_ = why;
    grace_ = std::min(grace_, grace);
    if (step_thread_) return;  // `step` comes back here.
    ends_needed_ = 1;          // So that an end in the middle of the loop doesn't clear `awaited_`.
    for_each_running([this](Task&) { ++ends_needed_; });
    for_each_running([this](Task& task) { task.give_up(*given_up_, grace_); });
    on_task_ended();
  }

  void on_task_ended() override {
    if (--ends_needed_ > 0) return;
    for_each_running([](Task& task) { task.observer = nullptr; });
    awaited_ = {};
    given_up_ ? scheduler().queue_cancellation(*this) : scheduler().queue_callback(*this);
  }

  void run_program_step() override {
    if (given_up_) {
      error = given_up_;
    } else {
      step();
      if (!frame_.done()) return;
    }
    const GraceLimit limit(grace_);  // For the operations that its variables hold.
    run_in_frame([this] { std::exchange(frame_, nullptr).destroy(); });
    end();
  }

  [[nodiscard]] bool in_program_step() const override {
    bool inside = step_thread_ == pthread_self();
    for_each_running([&](const Task& task) { inside = inside || task.in_program_step(); });
    return inside;
  }
  void move_value(void* slot) override { value->move_to(slot); }

  std::coroutine_handle<> frame_;
  std::span<Pending* const> awaited_;
  std::size_t ends_needed_ = 0;
  std::optional<Error> given_up_;
  Duration grace_ = Duration::max();
  std::optional<pthread_t> step_thread_;
};

CoroutineCore::CoroutineCore(const Client& client) : engine_(&Internal::engine(client).get()) {}

Pending CoroutineCore::make_operation(std::coroutine_handle<> frame) {
  Scheduler& scheduler = engine_->scheduler();
  const Scheduler::Entry entry(scheduler);
  task_ = &scheduler.make<CoroutineTask>(scheduler, frame);
  return Pending(*task_);
}

void CoroutineCore::Start::await_suspend(std::coroutine_handle<> /*frame*/) const noexcept {
  CoroutineTask& started = *task;
  const Scheduler::Entry entry(started.scheduler(), Scheduler::Entry::Waiting());
  started.start();
}

void CoroutineCore::suspend_on(std::span<Pending* const> operations, bool needs_all) {
  task_->suspend_on(operations, needs_all);
}

void CoroutineCore::set_value(std::unique_ptr<Value> value) { task_->value = std::move(value); }

void CoroutineCore::unhandled_exception() noexcept { task_->error = current_error("a coroutine"); }

}  // namespace longarm::detail
