#pragma once

#include <coroutine>
#include <longarm/detail/pending.hpp>
#include <longarm/error.hpp>
#include <optional>
#include <variant>
#include <vector>

namespace longarm {

template <class T>
class Operation;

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
Result<T> take(Pending& pending) {
  std::optional<std::conditional_t<std::is_void_v<T>, std::monostate, T>> value;
  if (std::optional<Error> error = pending.take(std::is_void_v<T> ? nullptr : &value)) return std::move(*error);
  if constexpr (std::is_void_v<T>) value.emplace();
  return std::move(*value);
}

/// A function of the program's, with the number of handles to `engine` that it holds by value.
template <class Function>
struct Counted {
  Counted(Function&& given, const Engine& engine) {
    if constexpr (std::is_trivially_destructible_v<Function>) {
      function.emplace(std::move(given));
    } else {
      const HandleCounter counter(&engine, &function, sizeof function);
      function.emplace(std::move(given));
      handles = counter.count();
    }
  }

  std::optional<Function> function;
  unsigned handles = 0;
};

/// Calls `function` with the value of an operation that has succeeded, or with nothing if it has none.
template <class T, class Function>
auto call_with(Function& function, Result<T> result) {
  if constexpr (std::is_void_v<T>) {
    return function();
  } else {
    return function(result.value());
  }
}

/// The value of the operation that `then` makes from a function that returns `Returned`.
template <class Returned>
struct Eventual {
  using type = Returned;
};
template <class T>
struct Eventual<Operation<T>> {
  using type = T;
};

template <class T>
struct CoroutinePromise;

/// What `co_await` on an operation uses. The coroutine resumes inside the client's `wait` or `poll`.
template <class T, bool gives_result>
struct Awaiter {
  Pending* pending;

  [[nodiscard]] bool await_ready() const { return pending->done(); }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> coroutine) {
    if constexpr (std::is_base_of_v<CoroutineCore, Promise>) {
      coroutine.promise().suspend_on({&pending, 1}, true);
    } else {
      pending->notify(Callback([coroutine](Pending&) { coroutine.resume(); }));
    }
  }
  auto await_resume() {
    if constexpr (gives_result) {
      return take<T>(*pending);
    } else {
      return take<T>(*pending).value();
    }
  }
};
}  // namespace detail

/// Something that has started and will end exactly once, with a `T` or an `Error`.
///
/// One thread at a time may use it. Its outcome is taken once: by `wait`, `result`, `then`, `on_done` or `co_await`.
/// Dropping it before that cancels it and waits, so that nothing touches its memory afterwards.
template <class T>
class [[nodiscard]] Operation {
 public:
  /// A coroutine may return one; see `coroutine.hpp`.
  using promise_type = detail::CoroutinePromise<T>;

  Operation() = default;

  /// Whether it has ended. This makes no progress: `wait` and `Client::poll` do.
  [[nodiscard]] bool done() const { return pending_.done(); }
  /// Asks it to end soon. It ends with `cancelled`, unless it has ended already or the answer is on its way.
  /// What is on the wire gets `grace` to finish; then its connection is reset, which fails the others on it too.
  void cancel(Duration grace = detail::default_grace) { pending_.cancel(grace); }

  /// Runs the client until this ends, then returns the value or throws the error.
  T wait() {
    if constexpr (std::is_void_v<T>) {
      pending_.finish();
    } else {
      return result().value();
    }
  }
  /// As `wait`, but returns the error. On an operation that has ended, it runs no callbacks.
  Result<T> result() {
    pending_.wait();
    return detail::take<T>(pending_);
  }

  /// Runs the client until this ends or `limit` passes, and returns `done()`. The operation goes on either way.
  bool wait_for(Duration limit) { return pending_.wait_for(limit); }

  /// Hands the operation to the client, which calls `callback(Result<T>)` inside a later `wait` or `poll`.
  /// What the callback throws comes out of that `wait` or `poll`. If the client and all its handles are dropped
  /// first, but for those that callbacks have captured by value, the operation is cancelled and the callback is
  /// destroyed without being called.
  template <std::invocable<Result<T>> Function>
  void on_done(Function callback) {
    detail::Counted<Function> counted(std::move(callback), pending_.engine());
    pending_.detach(detail::Callback([run = std::move(*counted.function)](detail::Pending& ended) mutable {
                      run(detail::take<T>(ended));
                    }),
                    counted.handles);
  }

  /// As `on_done`, but the operation stays the program's, to cancel or take the outcome of; `callback()` only says
  /// that it has ended. It replaces an earlier one, and isn't called if the outcome is taken or dropped first.
  template <std::invocable Function>
  void on_ready(Function callback) {
    pending_.notify(detail::Callback([run = std::move(callback)](detail::Pending&) mutable { run(); }));
  }

  /// Turns this into an operation that goes on with `step(value)`, or `step()`, inside a later `wait` or `poll`.
  /// It ends with what `step` returns or throws; if that is an operation of the same client, with its outcome.
  /// After an error, or once it is cancelled, `step` isn't called.
  template <class Function>
  auto then(Function step) {
    using Returned = decltype(detail::call_with<T>(step, std::declval<Result<T>>()));
    using Next = typename detail::Eventual<Returned>::type;
    detail::Counted<Function> counted(std::move(step), pending_.engine());
    detail::Callback replace([run = std::move(*counted.function)](detail::Pending& ended) mutable {
      detail::Engine& engine = ended.engine();
      if constexpr (std::is_void_v<Returned>) {
        detail::call_with<T>(run, detail::take<T>(ended));
        ended = detail::Pending(engine, nullptr);
      } else if constexpr (std::is_same_v<Returned, Next>) {
        auto value = std::make_unique<detail::ValueOf<Next>>(detail::call_with<T>(run, detail::take<T>(ended)));
        ended = detail::Pending(engine, std::move(value));
      } else {
        ended = std::move(detail::call_with<T>(run, detail::take<T>(ended)).pending_);
      }
    });
    return Operation<Next>(pending_.chain(std::move(replace), counted.handles));
  }

  /// `co_await` gives what `wait` does, in a coroutine of any type.
  detail::Awaiter<T, false> operator co_await() { return {&pending_}; }
  /// `co_await` on this gives what `result` does.
  detail::Awaiter<T, true> as_result() { return {&pending_}; }

 private:
  friend struct detail::Internal;
  friend promise_type;
  template <class>
  friend class Operation;
  template <class>
  friend class Promise;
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
