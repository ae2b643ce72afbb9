#pragma once

#include <coroutine>
#include <longarm/detail/pending.hpp>
#include <longarm/error.hpp>
#include <variant>
#include <vector>

namespace longarm {

/// A `T` or an `Error`.
template <class T>
class [[nodiscard]] Result {
  using Value = std::conditional_t<std::is_void_v<T>, std::monostate, T>;

 public:
  Result(Value value) : outcome_(std::move(value)) {}
  Result(Error error) : outcome_(std::move(error)) {}

  [[nodiscard]] bool ok() const { return outcome_.index() == 0; }
  explicit operator bool() const { return ok(); }
  /// Only when not `ok()`.
  [[nodiscard]] const Error& error() const { return std::get<1>(outcome_); }
  /// Moves the value out, or throws the error.
  T value() {
    if (!ok()) throw Error(error());
    if constexpr (!std::is_void_v<T>) return std::move(std::get<0>(outcome_));
  }

 private:
  std::variant<Value, Error> outcome_;
};

namespace detail {
template <class Range>
concept Sized = requires(Range& range) { std::size(range); };

/// Moves the outcome out of an operation that has ended.
template <class T>
LONGARM_API Result<T> take(Pending& pending);
}  // namespace detail

/// Something that has started and will end exactly once, with a `T` or an `Error`.
///
/// It belongs to its client's thread. Its outcome is taken once: by `wait`, `result`, `on_done` or `co_await`.
/// Dropping it before that cancels it and waits, so that nothing touches its memory afterwards.
template <class T>
class [[nodiscard]] Operation {
 public:
  Operation() = default;

  /// Whether it has ended. This makes no progress: `wait` and `Client::poll` do.
  [[nodiscard]] bool done() const { return pending_.done(); }
  /// Asks it to end soon. It ends with `cancelled`, unless it has ended already or the answer is on its way.
  void cancel() { pending_.cancel(); }

  /// Runs the client until this ends, then returns the value or throws the error.
  T wait() {
    if constexpr (std::is_void_v<T>) {
      pending_.finish();
    } else {
      return result().value();
    }
  }
  /// As `wait`, but returns the error.
  Result<T> result() {
    pending_.wait();
    return detail::take<T>(pending_);
  }

  /// Hands the operation to the client, which calls `callback(Result<T>)` inside a later `wait` or `poll`.
  /// What the callback throws comes out of that `wait` or `poll`. If the client and all its handles are
  /// dropped first, the operation is cancelled and the callback is destroyed without being called.
  template <std::invocable<Result<T>> Function>
  void on_done(Function callback) {
    pending_.detach(
        detail::Callback([run = std::move(callback)](detail::Pending& ended) mutable { run(detail::take<T>(ended)); }));
  }

  // `co_await` gives what `wait` does. The coroutine resumes inside the client's `wait` or `poll`.
  [[nodiscard]] bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> coroutine) {
    pending_.notify(detail::Callback([coroutine](detail::Pending&) { coroutine.resume(); }));
  }
  T await_resume() { return detail::take<T>(pending_).value(); }

 private:
  friend struct detail::Internal;
  friend detail::Pending& pending_of(Operation& operation) { return operation.pending_; }
  explicit Operation(detail::Pending pending) : pending_(std::move(pending)) {}

  detail::Pending pending_;
};

/// Waits until every operation has ended, then throws the first error, if any. Values stay to be taken by `wait`.
template <detail::Sized Operations>
void wait_all(Operations&& operations) {
  for (auto& operation : operations) pending_of(operation).wait();
  for (auto& operation : operations) pending_of(operation).throw_if_failed();
}

template <class... T>
void wait_all(Operation<T>&... operations) {
  (pending_of(operations).wait(), ...);
  (pending_of(operations).throw_if_failed(), ...);
}

/// Waits until one of a client's operations has ended, and returns its index.
/// Those whose outcome has been taken are passed over; if all have been, it throws `invalid_argument`.
template <detail::Sized Operations>
std::size_t wait_any(Operations&& operations) {
  std::vector<detail::Pending*> all;
  all.reserve(std::size(operations));
  for (auto& operation : operations) all.push_back(&pending_of(operation));
  return detail::Pending::wait_any(all);
}

template <class... T>
std::size_t wait_any(Operation<T>&... operations) {
  return detail::Pending::wait_any({&pending_of(operations)...});
}

}  // namespace longarm
