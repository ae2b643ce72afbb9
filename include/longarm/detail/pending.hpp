#pragma once
// The untyped half of Operation<T>. Nothing here is part of the interface.

#include <array>
#include <coroutine>
#include <cstddef>
#include <longarm/detail/handle.hpp>
#include <longarm/error.hpp>
#include <longarm/options.hpp>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace longarm {
class Client;
}

namespace longarm::detail {

class CoroutineTask;
class Pending;
class Task;

inline constexpr Duration default_grace{1000};

/// A move-only function that holds small closures without allocating.
class Callback {
 public:
  Callback() = default;
  template <class Function>
  explicit Callback(Function function) {
    if constexpr (sizeof(Function) <= capacity && alignof(Function) <= alignof(void*) &&
                  std::is_nothrow_move_constructible_v<Function>) {
      store(std::move(function));
    } else {
      store([boxed = std::make_unique<Function>(std::move(function))](Pending& ended) { (*boxed)(ended); });
    }
  }
  Callback(Callback&& other) noexcept { *this = std::move(other); }
  Callback& operator=(Callback&& other) noexcept {
    if (run_ != nullptr) relocate_(storage_.data(), nullptr);
    run_ = std::exchange(other.run_, nullptr);
    relocate_ = other.relocate_;
    if (run_ != nullptr) relocate_(other.storage_.data(), storage_.data());
    return *this;
  }
  ~Callback() {
    if (run_ != nullptr) relocate_(storage_.data(), nullptr);
  }

  explicit operator bool() const { return run_ != nullptr; }
  void operator()(Pending& ended) { run_(storage_.data(), ended); }

 private:
  static constexpr std::size_t capacity = 64;

  template <class Function>
  void store(Function function) {
    new (storage_.data()) Function(std::move(function));
    run_ = [](void* self, Pending& ended) { (*static_cast<Function*>(self))(ended); };
    relocate_ = [](void* from, void* to) {
      auto* source = static_cast<Function*>(from);
      if (to != nullptr) new (to) Function(std::move(*source));
      source->~Function();
    };
  }

  void (*run_)(void*, Pending&) = nullptr;
  void (*relocate_)(void*, void*) = nullptr;  // Moves and destroys; only destroys if the target is null.
  alignas(void*) std::array<std::byte, capacity> storage_;
};

/// A value that the program gave an operation, of the type that only `Operation<T>` knows.
class Value {
 public:
  virtual ~Value() = default;
  /// `slot` is a `std::optional<T>`.
  virtual void move_to(void* slot) = 0;
};

template <class T>
class ValueOf final : public Value {
 public:
  explicit ValueOf(T value) : value_(std::move(value)) {}
  void move_to(void* slot) override { static_cast<std::optional<T>*>(slot)->emplace(std::move(value_)); }

 private:
  T value_;
};

/// Owns a task, and a reference to its engine. It has both or neither.
class LONGARM_API Pending {
 public:
  Pending() = default;
  explicit Pending(Task& task) noexcept;
  /// One that has succeeded already. A null value is that of an `Operation<void>`.
  Pending(Engine& engine, std::unique_ptr<Value> value);
  Pending(Pending&& other) noexcept : task_(std::exchange(other.task_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept {
    Pending dropped(std::move(other));
    std::swap(task_, dropped.task_);
    return *this;
  }
  ~Pending() {
    if (task_ != nullptr) drop();
  }

  [[nodiscard]] Engine& engine() const;
  [[nodiscard]] bool done() const;
  void cancel(Duration grace);
  void wait();
  bool wait_for(Duration limit);
  /// Waits, and takes an outcome that has no value.
  void finish();
  /// Empties one that has ended: it returns the error, or else moves the value to `slot`, a `std::optional<T>`.
  std::optional<Error> take(void* slot);
  void throw_if_failed() const;
  void notify(Callback&& callback);
  /// `handles` is how many references to the engine the callback holds.
  void detach(Callback&& callback, unsigned handles);
  /// After a success, `step` takes the outcome and puts another operation in its place, whose outcome is the result.
  Pending chain(Callback&& step, unsigned handles);
  static std::size_t wait_any(const std::vector<Pending*>& all);
  /// The index of the first that has ended and still has its outcome, or else their count.
  static std::size_t first_ended(const std::vector<Pending*>& all);

 private:
  friend struct Internal;
  [[nodiscard]] Task& task() const;
  void drop() noexcept;

  Task* task_ = nullptr;
};

/// The untyped half of a coroutine's promise.
class LONGARM_API CoroutineCore {
 public:
  struct Start : std::suspend_always {
    CoroutineTask* task;
    LONGARM_API void await_suspend(std::coroutine_handle<>) const noexcept;
  };

  explicit CoroutineCore(const Client& client);
  Start initial_suspend() noexcept { return {{}, task_}; }
  static std::suspend_always final_suspend() noexcept { return {}; }
  void unhandled_exception() noexcept;
  /// Has it resumed when one of these has ended, or all. `operations` stays valid until then.
  void suspend_on(std::span<Pending* const> operations, bool needs_all);

 protected:
  Pending make_operation(std::coroutine_handle<> frame);
  void set_value(std::unique_ptr<Value> value);

 private:
  Engine* engine_;
  CoroutineTask* task_ = nullptr;
};

}  // namespace longarm::detail
