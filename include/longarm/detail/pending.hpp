#pragma once
// The untyped half of Operation<T>. Nothing here is part of the interface.

#include <array>
#include <cstddef>
#include <longarm/export.hpp>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace longarm::detail {

class Engine;
class Pending;
class Task;
struct Internal;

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

class LONGARM_API Pending {
 public:
  Pending() = default;
  Pending(std::shared_ptr<Engine> engine, Task* task) : engine_(std::move(engine)), task_(task) {}
  Pending(Pending&& other) noexcept : engine_(std::move(other.engine_)), task_(std::exchange(other.task_, nullptr)) {}
  Pending& operator=(Pending&& other) noexcept {
    Pending dropped(std::move(other));
    engine_.swap(dropped.engine_);
    std::swap(task_, dropped.task_);
    return *this;
  }
  ~Pending() {
    if (task_ != nullptr) drop();
  }

  [[nodiscard]] bool done() const;
  void cancel();
  void wait();
  void finish();  // Waits, and takes an outcome that has no value.
  void throw_if_failed() const;
  void notify(Callback&& callback);
  void detach(Callback&& callback);
  static std::size_t wait_any(const std::vector<Pending*>& all);

 private:
  friend struct Internal;
  [[nodiscard]] Task& task() const;
  void wait_with_callbacks();
  void throw_outcome();
  void drop() noexcept;

  std::shared_ptr<Engine> engine_;
  Task* task_ = nullptr;
};

}  // namespace longarm::detail
