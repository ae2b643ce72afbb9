#include "client/engine.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "client/rails/rail_threads.hpp"

namespace longarm::detail {
namespace {

thread_local HandleCounter* handle_counter = nullptr;

}  // namespace

EngineRef Engine::create(std::shared_ptr<ContextCore> context, ClientOptions options) {
  return EngineRef(*new Engine(std::move(context), std::move(options)));
}

Engine::Engine(std::shared_ptr<ContextCore> context, ClientOptions options)
    : scheduler_(*this, references_, options.shared),
      network_(scheduler_.loop(), std::move(context), std::move(options)),
      memory_(scheduler_, network_.context()) {}

std::shared_ptr<Peer> Engine::make_peer(ConnectTarget target) {
  auto peer = scheduler_.make_part<Peer>(scheduler_, network_, memory_, std::move(target));
  peers_.push_back(*peer);
  return peer;
}

RailThreads& Engine::rail_threads() {
  if (!rail_threads_) rail_threads_ = std::make_shared<RailThreads>(network_);
  return *rail_threads_;
}

void Engine::shut_down(const Error& why) {
  scheduler_.refuse_new_work();
  for (Peer& peer : peers_) peer.close(why);
  while (!scheduler_.loose_tasks().empty()) scheduler_.loose_tasks().pop_front().give_up(why);
  if (std::shared_ptr<void> rest = network_.close()) scheduler_.retire_owner(std::move(rest));
  // They are waited for outside the lock, since one may be releasing an owner of the program's.
  if (rail_threads_) scheduler_.retire_owner(std::move(rail_threads_));
}

void Engine::destroy() noexcept {
  if (scheduler_.inherited()) return;
  references_ = 1;  // Destroying the callbacks gives their handles back, and drops them.
  {
    const Scheduler::Entry entry(scheduler_, Scheduler::Entry::Waiting());
    shut_down({Errc::cancelled, "the client was dropped"});
    scheduler_.abandon();
  }
  if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete this;
  flush_log();  // The sink may refer to something that the program destroys next.
}

Task& failed_task(Scheduler& scheduler) {
  std::optional<Error> why;
  try {
    throw;
  } catch (const Error& error) {
    why = error;
  } catch (const std::bad_alloc&) {
    why.emplace(Errc::host_limit, "out of memory while starting an operation; give it fewer extents");
  }
  Task& task = scheduler.make<Task>(scheduler);
  task.fail(*why);
  return task;
}

EngineRef::EngineRef(Engine& engine) noexcept : engine_(&engine) { engine.retain(); }

EngineRef::EngineRef(const EngineRef& other) noexcept : engine_(other.engine_) {
  if (engine_ != nullptr) engine_->retain();
  HandleCounter::note(this, engine_);
}

EngineRef::EngineRef(EngineRef&& other) noexcept : engine_(std::exchange(other.engine_, nullptr)) {
  HandleCounter::note(this, engine_);
}

EngineRef::~EngineRef() {
  if (engine_ != nullptr) engine_->release();
}

void EngineRef::fail_empty() { fail(Errc::invalid_argument, "this handle has been moved from"); }

HandleCounter::HandleCounter(const Engine* engine, const void* object, std::size_t size) noexcept
    : engine_(engine), object_(object), size_(size), outer_(std::exchange(handle_counter, this)) {}

HandleCounter::~HandleCounter() { handle_counter = outer_; }

void HandleCounter::note(const EngineRef* made, const Engine* engine) noexcept {
  HandleCounter* const counter = handle_counter;
  if (counter == nullptr || counter->engine_ != engine) return;
  const auto offset = reinterpret_cast<std::uintptr_t>(made) - reinterpret_cast<std::uintptr_t>(counter->object_);
  if (offset < counter->size_) ++counter->count_;
}

}  // namespace longarm::detail
