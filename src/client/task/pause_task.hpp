#pragma once

#include "client/task/scheduler.hpp"

namespace longarm::detail {

/// Succeeds at a set time.
class PauseTask final : public Task {
 public:
  PauseTask(Scheduler& scheduler, TimePoint until) : Task(scheduler), timer_(scheduler.loop(), [this] { end(); }) {
    timer_.set(until);
    scheduler.loose_tasks().push_back(*this);
  }

 private:
  void on_end() override { timer_.cancel(); }

  loop::Timer timer_;
};

}  // namespace longarm::detail
