#pragma once
// What is behind a Client. It owns the parts, and gives each of them the others that it needs.

#include <longarm/operation.hpp>

#include "base/internal.hpp"
#include "client/connect/network.hpp"
#include "client/connect/peer.hpp"
#include "client/task/scheduler.hpp"
#include "client/transfer/transfer_memory.hpp"

namespace longarm::detail {

class RailThreads;

class Engine {
 public:
  static EngineRef create(std::shared_ptr<ContextCore> context, ClientOptions options);

  /// Handles and operations count, but not the handles in callbacks that the scheduler holds. When the last reference
  /// goes, the remaining tasks are cancelled and their callbacks destroyed, and then the engine.
  void retain() noexcept { references_.fetch_add(1, std::memory_order_relaxed); }
  void release() noexcept {
    if (references_.fetch_sub(1, std::memory_order_acq_rel) == 1) destroy();
  }

  [[nodiscard]] const ClientOptions& options() const { return network_.options(); }
  Scheduler& scheduler() { return scheduler_; }
  Network& network() { return network_; }

  // These need a `Scheduler::Entry`.

  std::shared_ptr<Peer> make_peer(ConnectTarget target);
  [[nodiscard]] const IntrusiveList<Peer>& peers() const { return peers_; }
  /// Made on first use.
  RailThreads& rail_threads();
  /// Gives every task up, and lets go of the devices. It runs none of the program's code.
  void shut_down(const Error& why);

 private:
  Engine(std::shared_ptr<ContextCore> context, ClientOptions options);
  ~Engine() = default;
  void destroy() noexcept;

  std::atomic<std::size_t> references_ = 0;
  Scheduler scheduler_;
  Network network_;
  TransferMemory memory_;
  IntrusiveList<Peer> peers_;
  std::shared_ptr<RailThreads> rail_threads_;
};

/// A task that has failed with the exception that is being handled, which is thrown again unless it is an Error or a
/// lack of memory.
Task& failed_task(Scheduler& scheduler);

/// Makes an Operation of the task that `start` returns, or of the error that it throws.
template <class T, class Start>
Operation<T> launch(Engine& engine, Start start) {
  Scheduler& scheduler = engine.scheduler();
  const Scheduler::Entry entry(scheduler);
  scheduler.catch_up();
  Task* task = nullptr;
  try {
    if (scheduler.closed()) [[unlikely]]
      throw closed_error("client");
    task = &start();
  } catch (...) {
    task = &failed_task(scheduler);
  }
  return Internal::make<Operation<T>>(Pending(*task));
}

}  // namespace longarm::detail
