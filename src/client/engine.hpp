#pragma once
// What is behind a Client: its event loop, its queues on each device, and the delivery of its callbacks.

#include <longarm/client.hpp>
#include <memory_resource>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "client/connect/device_queues.hpp"
#include "client/task/task.hpp"
#include "client/task/task_slots.hpp"
#include "client/transfer/pin_cache.hpp"
#include "client/transfer/transfer_plan.hpp"
#include "link/manager_watch.hpp"
#include "registry/registry.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

class Peer;

/// The program's code never runs inside the event loop: tasks that end there are queued, and delivered after it.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(std::shared_ptr<ContextCore> context, ClientOptions options);
  ~Engine();

  [[nodiscard]] const ClientOptions& options() const { return options_; }
  [[nodiscard]] const wire::Secret* secret() const { return secret_.get(); }
  [[nodiscard]] ContextCore& context() const { return *context_; }
  loop::EventLoop& loop() { return loop_; }
  PinCache& pins() { return pins_; }
  /// Keeps what is freed, for tasks' short lists.
  std::pmr::memory_resource& small_memory() { return small_memory_; }
  TransferPlans& plans() { return plans_; }
  IntrusiveList<Peer>& peers() { return peers_; }
  /// Running tasks that belong to no connection.
  IntrusiveList<Task>& loose_tasks() { return loose_tasks_; }
  /// Whether this is a forked child's copy, which must be left alone.
  [[nodiscard]] bool inherited() const { return forked_since(born_); }

  const std::shared_ptr<registry::Registry>& registry();
  fabric::ConnectionManager& manager(Transport transport);
  DeviceQueues& queues(Transport transport, const std::shared_ptr<fabric::Device>& device);

  // Tasks.

  template <class T, class... Args>
  T& make(Args&&... args) {
    static_assert(sizeof(T) <= TaskSlots::large);
    constexpr bool large = sizeof(T) > TaskSlots::small;
    T* const task = new (slots_.take(large)) T(std::forward<Args>(args)...);
    task->large_ = large;
    return *task;
  }
  /// One that has succeeded already.
  Task& make_ended() {
    Task& task = make<Task>(*this);
    task.end();
    return task;
  }
  void destroy(Task& task) {
    const bool large = task.large_;
    void* const slot = dynamic_cast<void*>(&task);
    task.~Task();
    slots_.give_back(slot, large);
  }
  void ended(Task& task) {
    ++tasks_ended_;
    if (!task.callback_ && !task.detached_) return;
    task.round_ = round_;
    ready_.push_back(task);
  }
  /// The callback, if any, runs after the task has ended. A detached task is then the engine's to destroy.
  void watch(Task& task, Callback&& callback, bool detached);

  // Making progress.

  /// Before a new operation: after a pause, takes in what has happened, a lost connection above all.
  void catch_up() noexcept {
    const TimePoint now = coarse_now();
    if (std::exchange(caught_up_until_, now + longest_pause) < now && depth_ == 0) [[unlikely]] {
      poll_quietly();
    }
  }
  /// When the timeout of an operation that has just caught up starts to run. A long one may start a tick late.
  [[nodiscard]] TimePoint start_of(Duration timeout) const {
    return timeout >= 100 * longest_tick ? caught_up_until_ - (longest_pause - longest_tick) : Clock::now();
  }
  /// Whether new work is posted at once. Inside callbacks it is left for after the last, to be done in one batch.
  [[nodiscard]] bool posts_at_once() const { return depth_ == 0; }
  /// Posts what has been scheduled, if it `posts_at_once`.
  void kick() {
    if (depth_ == 0) pump();
  }
  /// Whether the program waits on `fd`, which a `kick` must then keep true after every step.
  [[nodiscard]] bool fd_in_use() const { return fd_in_use_; }
  [[nodiscard]] std::uint64_t tasks_ended() const { return tasks_ended_; }
  std::size_t poll();
  std::size_t wait(Duration timeout);
  int fd();

  /// Turns the loop until `done` holds or a callback is due, and runs none. With `spin_only` it also stops where it
  /// would sleep. Returns true if `done` holds and there is nothing else to see to; otherwise `run_until` must follow.
  template <bool spin_only, class Done>
  bool run_quietly_until(Done done) noexcept {
    int turns_left = 8192;  // Other connections' work can keep the loop spinning for ever.
    ++depth_;
    try {
      while (ready_.empty()) {
        loop_.turn(spin_only ? TimePoint() : never);
        if (done()) [[likely]] {
          --depth_;
          return ready_.empty() && !fd_in_use_;
        }
        if (spin_only && (!loop_.spinning() || --turns_left == 0)) break;
      }
    } catch (const std::exception& error) {
      log_fault(error);
    }
    --depth_;
    return false;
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
  static constexpr auto longest_pause = 100ms;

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

  [[gnu::noinline]] void pump() noexcept;
  [[gnu::noinline]] void poll_quietly() noexcept;
  [[gnu::cold, gnu::noinline]] static void log_fault(const std::exception& error) noexcept;
  std::size_t deliver();
  void on_device(const fabric::Device& device, fabric::DeviceEvent event);

  std::shared_ptr<ContextCore> context_;
  ClientOptions options_;
  std::unique_ptr<wire::Secret> secret_;
  std::shared_ptr<registry::Registry> registry_;
  unsigned born_ = fork_generation();
  loop::EventLoop loop_;
  std::map<Transport, link::ManagerWatch> managers_;
  std::vector<std::unique_ptr<DeviceQueues>> devices_;
  PinCache pins_;

  IntrusiveList<Peer> peers_;
  IntrusiveList<Task> loose_tasks_;
  IntrusiveList<Task> ready_;
  TaskSlots slots_;
  TransferPlans plans_;
  std::pmr::unsynchronized_pool_resource small_memory_;
  unsigned depth_ = 0;
  bool fd_in_use_ = false;
  std::uint64_t round_ = 0;
  std::uint64_t tasks_ended_ = 0;
  TimePoint caught_up_until_;
  TimePoint last_full_poll_;
};

inline void Task::end() {
  unlink();
  on_end();
  ended_ = true;
  engine_.ended(*this);
}

/// Makes an Operation of the task that `start` returns, or of the error that it throws.
template <class T, class Start>
Operation<T> launch(const std::shared_ptr<Engine>& engine, Start start) {
  Task* task = nullptr;
  engine->catch_up();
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
