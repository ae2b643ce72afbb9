// The operations that need no connection: sleeping, and running a job on a helper thread.

#include <longarm/client.hpp>

#include "client/engine.hpp"
#include "client/task/helper_step.hpp"

namespace longarm {
namespace detail {
namespace {

class SleepTask final : public Task {
 public:
  SleepTask(Scheduler& scheduler, Duration time) : Task(scheduler), timer_(scheduler.loop(), [this] { end(); }) {
    if (time <= Duration::zero()) {
      scheduler.queue_callback(*this);
    } else {
      timer_.set(deadline_after(Clock::now(), time));
      scheduler.loose_tasks().push_back(*this);
    }
  }

 private:
  void run_program_step() override { end(); }
  void on_end() override { timer_.cancel(); }

  loop::Timer timer_;
};

class JobTask final : public Task {
 public:
  JobTask(Scheduler& scheduler, ThreadPool& pool, HelperStep::Work job)
      : Task(scheduler), job_(std::make_unique<HelperStep::Work>(std::move(job))) {
    step_.start(
        pool, scheduler.loop(), [job = job_.get()](const std::atomic<bool>& stopping) { (*job)(stopping); },
        [this](std::optional<Error> thrown) {
          if (!error) error = std::move(thrown);
          end();
        });
    scheduler.loose_tasks().push_back(*this);
  }

 private:
  void stop(const Error& why, Duration /*grace*/) override {
    if (!error) error = why;
    if (!scheduler().closed()) return step_.ask_to_stop();
    step_.stop(why);
    end();
  }
  void on_end() override { scheduler().retire_owner(std::move(job_)); }

  std::unique_ptr<HelperStep::Work> job_;
  HelperStep step_;
};

}  // namespace
}  // namespace detail

Operation<void> Client::async_sleep(Duration time) const {
  detail::Scheduler& scheduler = engine_.get().scheduler();
  if (time <= Duration::zero()) scheduler.expect_news();
  return detail::launch<void>(engine_.get(),
                              [&]() -> detail::Task& { return scheduler.make<detail::SleepTask>(scheduler, time); });
}

Operation<void> Client::async_run(std::function<void(const std::atomic<bool>&)> job) const {
  detail::Engine& engine = engine_.get();
  return detail::launch<void>(engine, [&]() -> detail::Task& {
    return engine.scheduler().make<detail::JobTask>(engine.scheduler(), engine.network().context().copiers(),
                                                    std::move(job));
  });
}

}  // namespace longarm
