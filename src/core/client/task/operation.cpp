// Operation<T>'s dealings with its task.

#include <longarm/operation.hpp>

#include "base/error.hpp"
#include "client/engine.hpp"
#include "client/task/chain_task.hpp"

namespace longarm::detail {

Pending::Pending(Task& task) noexcept : task_(&task) { task.scheduler().engine().retain(); }

Pending::Pending(Engine& engine, std::unique_ptr<Value> value) {
  Scheduler& scheduler = engine.scheduler();
  const Scheduler::Entry entry(scheduler);
  task_ = &scheduler.make<ValueTask>(scheduler, std::move(value));
  engine.retain();
}

Task& Pending::task() const {
  if (task_ == nullptr) fail(Errc::invalid_argument, "this operation is empty, or its outcome has been taken already");
  return *task_;
}

Task& Internal::release(Pending& pending) {
  Task& task = pending.task();
  pending.task_ = nullptr;
  task.scheduler().engine().release();
  return task;
}

Engine& Pending::engine() const { return task().scheduler().engine(); }

bool Pending::done() const { return task_ == nullptr || task_->ended(); }

void Pending::cancel(Duration grace) {
  if (done()) return;
  const Scheduler::Entry entry(task_->scheduler());
  task_->give_up({Errc::cancelled, "the operation was cancelled"}, grace);
}

void Pending::wait() { wait_for(Duration::max()); }

bool Pending::wait_for(Duration limit) {
  if (done()) return true;
  const EngineRef alive(engine());  // A callback may take this operation's outcome meanwhile.
  Scheduler& scheduler = task_->scheduler();
  const Scheduler::Entry entry(scheduler);
  return scheduler.run_until([this] { return done(); },
                             limit == Duration::max() ? never : deadline_after(Clock::now(), limit));
}

void Pending::finish() {
  Task& running = task();
  Scheduler& scheduler = running.scheduler();
  Engine& engine = scheduler.engine();
  bool taken = false;
  {
    // The usual case, with one stay in the client: it succeeds, and none of the program's code is due.
    const Scheduler::Entry entry(scheduler);
    if (!running.ended() && !scheduler.program_due(Scheduler::Runs::callbacks)) {
      scheduler.wait_once([&] { return done(); }, never, Scheduler::Runs::callbacks);
    }
    if (task_ == &running && running.ended() && !running.error && !scheduler.program_due(Scheduler::Runs::callbacks)) {
      scheduler.destroy(*std::exchange(task_, nullptr));
      taken = true;
    }
  }
  if (taken) return engine.release();
  wait();
  if (const std::optional<Error> error = take(nullptr)) throw Error(*error);
}

std::optional<Error> Pending::take(void* slot) {
  Task& ended = task();
  Scheduler& scheduler = ended.scheduler();
  Engine& engine = scheduler.engine();
  std::optional<Error> error;
  {
    const Scheduler::Entry entry(scheduler);
    if (!ended.ended()) fail(Errc::invalid_argument, "this operation hasn't ended yet");
    error = ended.error;
    try {
      if (!error && slot != nullptr) ended.move_value(slot);
    } catch (const Error& failure) {
      error = failure;
    }
    scheduler.destroy(*std::exchange(task_, nullptr));
  }
  engine.release();
  return error;
}

void Pending::throw_if_failed() const {
  if (task_ != nullptr && task_->error) throw Error(*task_->error);
}

void Pending::notify(Callback&& callback) {
  const EngineRef alive(engine());  // Another thread may run the callback, which may drop everything, at once.
  Scheduler& scheduler = task_->scheduler();
  const Scheduler::Entry entry(scheduler);
  scheduler.set_callback(*task_, scheduler.hold(std::move(callback), 0), false);
}

void Pending::detach(Callback&& callback, unsigned handles) {
  Scheduler& scheduler = task().scheduler();
  Engine& engine = scheduler.engine();
  {
    const Scheduler::Entry entry(scheduler);
    scheduler.set_callback(*std::exchange(task_, nullptr), scheduler.hold(std::move(callback), handles), true);
  }
  engine.release();
}

Pending Pending::chain(Callback&& step, unsigned handles) {
  Scheduler& scheduler = task().scheduler();
  const Scheduler::Entry entry(scheduler);
  auto& chain = scheduler.make<ChainTask>(scheduler, scheduler.hold(std::move(step), handles));
  chain.follow(*std::exchange(task_, &chain));
  return std::move(*this);
}

std::size_t Pending::wait_any(const std::vector<Pending*>& all) {
  Scheduler* scheduler = nullptr;
  for (const Pending* pending : all) {
    if (pending->task_ == nullptr) continue;
    if (scheduler != nullptr && scheduler != &pending->task_->scheduler()) {
      fail(Errc::invalid_argument, "wait_any takes operations of one client only");
    }
    scheduler = &pending->task_->scheduler();
  }
  if (scheduler == nullptr)
    fail(Errc::invalid_argument, "wait_any has nothing to wait for: every outcome has been taken");

  const EngineRef alive(scheduler->engine());
  const Scheduler::Entry entry(*scheduler);
  std::size_t index = all.size();
  std::optional<std::uint64_t> ended_when_last_looked;
  scheduler->run_until([&] {
    if (std::exchange(ended_when_last_looked, scheduler->tasks_ended()) != scheduler->tasks_ended()) {
      index = first_ended(all);
    }
    return index != all.size();
  });
  return index;
}

std::size_t Pending::first_ended(const std::vector<Pending*>& all) {
  const auto has_outcome = [](const Pending* each) { return each->task_ != nullptr && each->task_->ended(); };
  return std::ranges::find_if(all, has_outcome) - all.begin();
}

void Pending::drop() noexcept {
  Task& task = *std::exchange(task_, nullptr);
  Scheduler& scheduler = task.scheduler();
  if (scheduler.inherited()) return;
  Engine& engine = scheduler.engine();
  {
    const Scheduler::Entry entry(scheduler, Scheduler::Entry::Waiting());
    scheduler.set_callback(task, {}, false);
    if (!task.ended()) task.give_up({Errc::cancelled, "the operation was cancelled"});
    if (task.in_program_step()) {
      scheduler.set_callback(task, {}, true);
    } else {
      scheduler.run_until([&] { return task.ended(); }, never, Scheduler::Runs::cancellations);
      scheduler.destroy(task);
    }
  }
  engine.release();
}

}  // namespace longarm::detail
