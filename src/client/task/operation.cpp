// Operation<T>'s dealings with its task.

#include "client/connect/peer.hpp"
#include "client/connect/services_task.hpp"
#include "client/request/call_task.hpp"
#include "client/request/open_task.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {
namespace {

template <class T>
T value_of(Task& task, const std::shared_ptr<Engine>& engine) {
  if constexpr (std::is_same_v<T, std::uint64_t>) {
    return static_cast<AtomicTask&>(task).before;
  } else if constexpr (std::is_same_v<T, Connection>) {
    return Internal::make<Connection>(engine, static_cast<PeerTask&>(task).peer->shared_from_this());
  } else if constexpr (std::is_same_v<T, RemoteRegion>) {
    return Internal::make<RemoteRegion>(engine, static_cast<OpenTask&>(task).region());
  } else if constexpr (std::is_same_v<T, Reply>) {
    return std::move(static_cast<CallTask&>(task).reply);
  } else if constexpr (std::is_same_v<T, std::vector<RegionInfo>>) {
    return wire::decode_regions(static_cast<CallTask&>(task).reply.output);
  } else if constexpr (std::is_same_v<T, ServerStatus>) {
    return wire::decode_status(static_cast<CallTask&>(task).reply.output);
  } else {
    return std::move(static_cast<ServicesTask&>(task).found);
  }
}

}  // namespace

template <class T>
Result<T> take(Pending& pending) {
  const Pending taken = std::move(pending);
  Task& task = Internal::task(taken);
  if (task.error) return *task.error;
  if constexpr (std::is_void_v<T>) {
    return std::monostate();
  } else {
    try {
      return value_of<T>(task, Internal::engine(taken));
    } catch (const Error& error) {
      return error;
    }
  }
}

template LONGARM_API Result<void> take(Pending&);
template LONGARM_API Result<std::uint64_t> take(Pending&);
template LONGARM_API Result<Connection> take(Pending&);
template LONGARM_API Result<RemoteRegion> take(Pending&);
template LONGARM_API Result<Reply> take(Pending&);
template LONGARM_API Result<std::vector<RegionInfo>> take(Pending&);
template LONGARM_API Result<ServerStatus> take(Pending&);
template LONGARM_API Result<std::vector<ServiceInfo>> take(Pending&);

Task& Pending::task() const {
  if (task_ == nullptr) fail(Errc::invalid_argument, "this operation is empty, or its outcome has been taken already");
  return *task_;
}

bool Pending::done() const { return task_ == nullptr || task_->ended(); }

void Pending::cancel() {
  if (done()) return;
  task_->give_up({Errc::cancelled, "the operation was cancelled"});
  engine_->kick();
}

void Pending::wait() {
  if (!done() && !engine_->run_quietly_until<false>([&task = *task_] { return task.ended(); })) wait_with_callbacks();
}

[[gnu::noinline]] void Pending::wait_with_callbacks() {
  const std::shared_ptr<Engine> engine = engine_;  // A callback may take this operation's outcome meanwhile.
  engine->run_until([&] { return done(); });
}

[[gnu::flatten]] void Pending::finish() {
  wait();
  if (task_ == nullptr || task_->error) [[unlikely]] {
    return throw_outcome();
  }
  engine_->destroy(*std::exchange(task_, nullptr));
  engine_.reset();
}

[[gnu::noinline]] void Pending::throw_outcome() { take<void>(*this).value(); }

void Pending::throw_if_failed() const {
  if (task_ != nullptr && task_->error) throw Error(*task_->error);
}

void Pending::notify(Callback&& callback) {
  Task& running = task();
  engine_->watch(running, std::move(callback), false);
}

void Pending::detach(Callback&& callback) {
  Task& running = task();
  task_ = nullptr;
  std::exchange(engine_, nullptr)->watch(running, std::move(callback), true);
}

std::size_t Pending::wait_any(const std::vector<Pending*>& all) {
  std::shared_ptr<Engine> engine;
  for (const Pending* pending : all) {
    if (pending->task_ == nullptr) continue;
    if (engine && engine != pending->engine_)
      fail(Errc::invalid_argument, "wait_any takes operations of one client only");
    engine = pending->engine_;
  }
  if (!engine) fail(Errc::invalid_argument, "wait_any has nothing to wait for: every outcome has been taken");

  std::size_t index = 0;
  std::optional<std::uint64_t> ended_when_last_looked;
  engine->run_until([&] {
    if (std::exchange(ended_when_last_looked, engine->tasks_ended()) == engine->tasks_ended()) return false;
    for (index = 0; index < all.size(); ++index) {
      if (all[index]->task_ != nullptr && all[index]->task_->ended()) return true;
    }
    return false;
  });
  return index;
}

[[gnu::noinline]] void Pending::drop() noexcept {
  if (engine_->inherited()) return;
  if (!task_->ended()) {
    cancel();
    engine_->run_until([&] { return task_->ended(); }, false);
  }
  engine_->destroy(*task_);
}

}  // namespace longarm::detail
