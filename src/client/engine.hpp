#pragma once
// What is behind a Client: its event loop, its queues on each device, and the delivery of its callbacks.

#include <longarm/client.hpp>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/log.hpp"
#include "client/pin_cache.hpp"
#include "client/port.hpp"
#include "client/task.hpp"
#include "link/handshake.hpp"
#include "registry/registry.hpp"

namespace longarm::detail {

class Peer;

/// A stretch of a transfer that is contiguous on both sides.
struct Piece {
  std::uint64_t offset;
  std::byte* local;
  std::uint64_t length;
  Lease* lease;  ///< Null for plain memory.
};

/// A transfer's lists. The engine keeps them for reuse, so that a transfer allocates nothing.
struct TransferPlan : ListHook<> {
  std::vector<Piece> pieces;
  std::vector<Lease*> leases;
};

/// The program's code never runs inside the event loop: tasks that end there are queued, and delivered after it.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(std::shared_ptr<ContextCore> context, ClientOptions options);
  ~Engine();

  [[nodiscard]] const ClientOptions& options() const { return options_; }
  [[nodiscard]] const link::Secret* secret() const { return secret_.get(); }
  [[nodiscard]] ContextCore& context() const { return *context_; }
  link::EventLoop& loop() { return loop_; }
  PinCache& pins() { return pins_; }
  IntrusiveList<Peer>& peers() { return peers_; }
  /// Running tasks that belong to no connection.
  IntrusiveList<Task>& loose_tasks() { return loose_tasks_; }
  /// Whether this is a forked child's copy, which must be left alone.
  [[nodiscard]] bool inherited() const { return born_ != fork_generation(); }

  const std::shared_ptr<registry::Registry>& registry();
  fabric::Switchboard& switchboard(Transport transport);
  Port& port(Transport transport, const std::shared_ptr<fabric::Device>& device);

  // Tasks.

  template <class T, class... Args>
  T& make(Args&&... args) {
    static_assert(sizeof(T) <= sizeof(LargeSlot));
    constexpr bool large = sizeof(T) > sizeof(SmallSlot);
    T* const task = new (take_slot(large)) T(std::forward<Args>(args)...);
    task->large_ = large;
    return *task;
  }
  void destroy(Task& task);
  TransferPlan& take_plan();
  void give_back(TransferPlan& plan);

  void ended(Task& task);
  /// The callback, if any, runs after the task has ended. A detached task is then the engine's to destroy.
  void watch(Task& task, Callback&& callback, bool detached);

  // Making progress.

  /// The time, for a new operation. After a pause it first takes in what has happened, a lost connection above all.
  TimePoint catch_up() {
    const TimePoint now = Clock::now();
    if (now - std::exchange(last_start_, now) > 100ms && depth_ == 0) poll_quietly();
    return now;
  }
  /// Posts what has been scheduled. Inside callbacks that is left for after the last, to be done in one batch.
  void kick() {
    if (depth_ == 0) pump();
  }
  [[nodiscard]] std::uint64_t tasks_ended() const { return tasks_ended_; }
  std::size_t poll();
  std::size_t wait(Duration timeout);
  int fd();

  /// Returns true if `done` came to hold during a brief spin, and left nothing else to see to. It runs no callback.
  template <class Done>
  bool spin_until(Done done) noexcept {
    constexpr int most_turns = 8192;
    ++depth_;
    try {
      int turns = 0;
      do {
        loop_.turn(TimePoint());
      } while (!done() && loop_.spinning() && ready_.empty() && ++turns < most_turns);
    } catch (const std::exception& error) {
      log(LogLevel::error, "{}", error.what());
    }
    --depth_;
    return done() && ready_.empty() && !fd_in_use_;
  }

  template <class Done>
  void run_until(Done done, bool with_callbacks = true) {
    const Busy busy(*this);
    while (!done()) {
      if (with_callbacks && !ready_.empty()) {
        deliver();
      } else {
        loop_.turn();
      }
    }
    if (with_callbacks && !ready_.empty()) deliver();
  }

 private:
  struct SmallSlot {
    alignas(std::max_align_t) std::array<std::byte, 320> bytes;
  };
  struct LargeSlot {
    alignas(std::max_align_t) std::array<std::byte, 1792> bytes;
  };
  struct Board {
    std::shared_ptr<fabric::Fabric> fabric;
    std::unique_ptr<fabric::Switchboard> switchboard;
    std::optional<link::Watch> watch;
  };
  class Busy {
   public:
    explicit Busy(Engine& engine) : engine_(engine) { ++engine_.depth_; }
    Busy(const Busy&) = delete;
    Busy& operator=(const Busy&) = delete;
    ~Busy() {
      --engine_.depth_;
      engine_.kick();
    }

   private:
    Engine& engine_;
  };

  void* take_slot(bool large) {
    std::vector<void*>& slots = free_slots_[large ? 1 : 0];
    if (slots.empty()) return operator new(large ? sizeof(LargeSlot) : sizeof(SmallSlot));
    void* const slot = slots.back();
    slots.pop_back();
    return slot;
  }
  void pump() noexcept;
  void poll_quietly();
  std::size_t deliver();
  void on_device(const fabric::Device& device, fabric::DeviceEvent event);

  std::shared_ptr<ContextCore> context_;
  ClientOptions options_;
  std::unique_ptr<link::Secret> secret_;
  std::shared_ptr<registry::Registry> registry_;
  unsigned born_ = fork_generation();
  link::EventLoop loop_;
  std::map<Transport, Board> boards_;
  std::vector<std::unique_ptr<Port>> ports_;
  PinCache pins_;

  IntrusiveList<Peer> peers_;
  IntrusiveList<Task> loose_tasks_;
  IntrusiveList<Task> ready_;
  std::array<std::vector<void*>, 2> free_slots_;
  std::deque<TransferPlan> plans_;
  IntrusiveList<TransferPlan> free_plans_;

  unsigned depth_ = 0;
  bool fd_in_use_ = false;
  std::uint64_t round_ = 0;
  std::uint64_t tasks_ended_ = 0;
  TimePoint last_start_;
  TimePoint last_full_poll_;
};

/// Makes an Operation of the task that `start` returns, or of the error that it throws.
template <class T, class Start>
Operation<T> launch(const std::shared_ptr<Engine>& engine, Start start) {
  Task* task = nullptr;
  try {
    task = &start();
  } catch (const Error& error) {
    task = &engine->make<Task>(*engine);
    task->fail(error);
  }
  Pending pending(engine, task);
  engine->kick();
  return Internal::make<Operation<T>>(std::move(pending));
}

}  // namespace longarm::detail
