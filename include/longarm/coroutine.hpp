#pragma once
// `Operation<T>` as the return type of a coroutine.
//
// Such a coroutine takes a `Client` among its parameters, or something that has a `client()`, as every handle does;
// `*this` counts. It starts at once, and goes on inside that client's `wait` or `poll`. What it throws is its error.
//
// A client's coroutines run one at a time, so what only they touch needs no mutex. Another can run only where one
// awaits, waits, or drops an operation that hasn't ended. They hold the client while they run, so give long or
// blocking work to `Client::async_run`.
//
// Cancelling a coroutine cancels what it awaits. When that has ended, its variables are destroyed, and it ends with
// `cancelled`; it is not resumed.

#include <algorithm>
#include <longarm/client.hpp>
#include <longarm/operation.hpp>

namespace longarm {
namespace detail {

template <class First, class... Rest>
Client first_client(const First& first, const Rest&... rest) {
  if constexpr (std::is_same_v<First, Client>) {
    return first;
  } else if constexpr (requires { first.client(); }) {
    return first.client();
  } else if constexpr (requires { first->client(); }) {
    return first->client();
  } else {
    static_assert(sizeof...(Rest) > 0, "a coroutine that returns an Operation takes a Client, or one of its handles");
    return first_client(rest...);
  }
}

template <class T>
struct CoroutineResult : CoroutineCore {
  using CoroutineCore::CoroutineCore;
  void return_value(T value) { set_value(std::make_unique<ValueOf<T>>(std::move(value))); }
};

template <>
struct CoroutineResult<void> : CoroutineCore {
  using CoroutineCore::CoroutineCore;
  void return_void() {}
};

template <class T>
struct CoroutinePromise : CoroutineResult<T> {
  explicit CoroutinePromise(const auto&... parameters) : CoroutineResult<T>(first_client(parameters...)) {}
  Operation<T> get_return_object() {
    return Operation<T>(this->make_operation(std::coroutine_handle<CoroutinePromise>::from_promise(*this)));
  }
};

/// What `when_any` and `when_all` give.
template <bool needs_all>
struct [[nodiscard]] AwaitedOperations {
  std::vector<Pending*> all;

  [[nodiscard]] bool await_ready() const {
    const auto is_done = [](const Pending* each) { return each->done(); };
    return needs_all ? std::ranges::all_of(all, is_done) : Pending::first_ended(all) < all.size();
  }
  template <std::derived_from<CoroutineCore> Promise>
  void await_suspend(std::coroutine_handle<Promise> coroutine) const {
    coroutine.promise().suspend_on(all, needs_all);
  }
  auto await_resume() const {
    if constexpr (needs_all) {
      for (const Pending* each : all) each->throw_if_failed();
    } else {
      return Pending::first_ended(all);
    }
  }
};

template <bool needs_all, class... Parts>
AwaitedOperations<needs_all> await_operations(Parts&... parts) {
  AwaitedOperations<needs_all> awaited;
  const auto add = [&](auto& part) {
    if constexpr (requires { pending_of(part); }) {
      awaited.all.push_back(&pending_of(part));
    } else {
      for (auto& operation : part) awaited.all.push_back(&pending_of(operation));
    }
  };
  (add(parts), ...);
  return awaited;
}

}  // namespace detail

// These two take operations of the coroutine's own client, and ranges of them. Leave those alone while they are
// awaited.

/// `co_await` on it does what `wait_any` does. The index counts through all the arguments.
auto when_any(auto&&... operations) { return detail::await_operations<false>(operations...); }
/// `co_await` on it does what `wait_all` does.
auto when_all(auto&&... operations) { return detail::await_operations<true>(operations...); }

}  // namespace longarm
