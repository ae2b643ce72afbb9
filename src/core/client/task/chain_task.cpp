#include "client/task/chain_task.hpp"

#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"

namespace longarm::detail {

ChainTask::~ChainTask() {
  if (step_.function) scheduler().retire(step_);
  if (inner_ != nullptr) scheduler().destroy(*inner_);
}

void ChainTask::follow(Task& inner) {
  inner_ = &inner;
  scheduler().set_callback(inner, {}, false);
  inner.observer = this;
  if (inner.ended()) return on_task_ended();
  if (given_up_) inner.give_up(*given_up_);
}

void ChainTask::stop(const Error& why, Duration grace) {
  if (!given_up_) given_up_ = why;
  if (step_thread_) return;  // What the step returns is given up in turn.
  inner_->ended() ? fail(why) : inner_->give_up(why, grace);
}

void ChainTask::on_task_ended() {
  if (inner_->error) return fail(*inner_->error);
  if (!step_.function) return end();
  given_up_ ? fail(*given_up_) : scheduler().queue_callback(*this);
}

bool ChainTask::in_program_step() const {
  return step_thread_ ? *step_thread_ == pthread_self() : inner_ != nullptr && inner_->in_program_step();
}

void ChainTask::run_program_step() {
  inner_->observer = nullptr;
  Pending next(*std::exchange(inner_, nullptr));
  Callback step = scheduler().release(step_);
  std::optional<Error> thrown;
  step_thread_ = pthread_self();
  {
    const Scheduler::Unlocked outside(scheduler());
    try {
      step(next);
      if (&next.engine() != &scheduler().engine()) {
        longarm::fail(Errc::invalid_argument, "the step of `then` returned an operation of another client");
      }
    } catch (...) {
      thrown = current_error("the step of `then`");
    }
    if (thrown) next = {};
    step = {};
  }
  step_thread_.reset();
  if (thrown) return fail(*thrown);

  Task* task = &Internal::release(next);
  // A step that returns another chain is a loop. Taking that chain's place keeps a long loop from nesting.
  if (auto* const chain = dynamic_cast<ChainTask*>(task);
      chain != nullptr && !chain->ended() && !chain->step_thread_ && !chain->given_up_) {
    step_ = std::exchange(chain->step_, {});
    task = std::exchange(chain->inner_, nullptr);
    chain->end();
    scheduler().destroy(*chain);
  }
  follow(*task);
}

}  // namespace longarm::detail
