#pragma once
// Work of many steps that goes on inside the client's `wait` and `poll`, on whichever thread is in them.

#include <longarm/promise.hpp>
#include <memory>
#include <mutex>
#include <optional>

namespace longarm {

/// Each operation that it starts wakes it on ending, and it then looks at all of them again.
///
/// Nothing waits while `mutex_` is held, since a wait runs callbacks and those take the mutex. Dropping an
/// operation is a wait, so under the mutex its outcome is taken, or it is handed to the client.
class StateMachine : public std::enable_shared_from_this<StateMachine> {
 public:
  /// For `on_ready`. It doesn't keep the machine alive, and an empty one does nothing.
  struct Waker {
    std::weak_ptr<StateMachine> machine{};
    void operator()() const {
      if (const auto alive = machine.lock()) alive->wake();
    }
  };

  StateMachine() = default;
  StateMachine(const StateMachine&) = delete;
  StateMachine& operator=(const StateMachine&) = delete;
  virtual ~StateMachine() = default;

  void wake() {
    const std::lock_guard lock(mutex_);
    advance();
  }

 protected:
  [[nodiscard]] Waker waker() { return {weak_from_this()}; }
  /// Does all that can be done now. Called with `mutex_` held.
  virtual void advance() = 0;

  std::mutex mutex_;
};

using Waker = StateMachine::Waker;

/// The value of an operation that has ended, or its error thrown. Unlike `wait`, it runs no callbacks.
template <class T>
T outcome_of(Operation<T> ended) {
  return ended.await_resume();
}

template <class T>
Operation<T> failed_operation(const Client& client, const Error& error) {
  const Promise<T> promise(client, {.timeout = Duration::max()});
  Operation<T> operation = promise.operation();
  promise.set_error(error);
  return operation;
}

/// Holds an operation that uses none of the program's memory, and so can be given up without waiting for it.
template <class T>
class Step {
 public:
  Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { give_up(); }

  void start(Operation<T> operation, const Waker& waker) {
    give_up();
    operation_.emplace(std::move(operation)).on_ready(waker);
  }
  [[nodiscard]] bool started() const { return operation_.has_value(); }
  [[nodiscard]] bool ended() const { return operation_ && operation_->done(); }
  /// Only once it has ended. Throws its error.
  T take() { return outcome_of(*std::exchange(operation_, std::nullopt)); }

  void give_up() noexcept {
    try {
      if (ended()) {
        take();
      } else if (operation_) {
        operation_->cancel();
        operation_->on_done([](const Result<T>&) {});
      }
    } catch (const std::exception&) {
      // Nobody wants its error. And in a forked child the client refuses all use, but dropping is safe.
    }
    operation_.reset();
  }

 private:
  std::optional<Operation<T>> operation_;
};

/// Wakes a machine after a time.
class WakeTimer {
 public:
  void set(const Client& client, Duration delay, const Waker& waker) {
    expiry_.start(unset_.emplace(client, WaitOptions{delay}).operation(), waker);
  }
  [[nodiscard]] bool running() const { return expiry_.started() && !expiry_.ended(); }
  void stop() { expiry_.give_up(); }

 private:
  std::optional<Promise<void>> unset_;  // Nobody sets it, so its operation ends at the timeout.
  Step<void> expiry_;
};

}  // namespace longarm
