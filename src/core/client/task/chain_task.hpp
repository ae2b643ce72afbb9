#pragma once

#include "client/task/scheduler.hpp"

namespace longarm::detail {

/// What `Operation::then` makes. It owns the task that it waits for: first the one before its step, and then the one
/// that the step returned, whose outcome is its own.
class ChainTask final : public Task, TaskObserver {
 public:
  ChainTask(Scheduler& scheduler, HeldCallback&& step) : Task(scheduler), step_(std::move(step)) {}
  ~ChainTask() override;

  void follow(Task& inner);

 private:
  void stop(const Error& why, Duration grace) override;
  void on_task_ended() override;
  void run_program_step() override;
  [[nodiscard]] bool in_program_step() const override;
  void move_value(void* slot) override { inner_->move_value(slot); }

  Task* inner_ = nullptr;  // Null while the step runs, and if it threw.
  HeldCallback step_;
  std::optional<Error> given_up_;
  std::optional<pthread_t> step_thread_;
};

/// Has succeeded, with a value that the program or the library already had.
class ValueTask final : public Task {
 public:
  ValueTask(Scheduler& scheduler, std::unique_ptr<Value> value) : Task(scheduler), value_(std::move(value)) { end(); }
  ~ValueTask() override {
    if (value_) scheduler().retire_owner(std::move(value_));
  }

 private:
  void move_value(void* slot) override { value_->move_to(slot); }

  std::unique_ptr<Value> value_;
};

}  // namespace longarm::detail
