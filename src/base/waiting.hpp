#pragma once

#include <functional>
#include <longarm/coroutine.hpp>
#include <longarm/promise.hpp>
#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {

/// Has an operation end within a moment, even if that resets its connection. Safe in a destructor.
template <class T>
void cancel_in_a_hurry(Operation<T>& operation, Duration grace = 20ms) noexcept {
  try {
    operation.cancel(grace);
  } catch (const std::exception& error) {
    log(LogLevel::debug, "leaving an operation to its destructor: {}", error.what());
  }
}

/// Waits for an operation, and calls `meanwhile` 20 times a second. What that throws cancels the operation in a hurry.
template <class T>
T wait_calling(const std::function<void()>& meanwhile, Operation<T> operation) {
  try {
    while (meanwhile && !operation.wait_for(50ms)) meanwhile();
  } catch (...) {
    cancel_in_a_hurry(operation);
    throw;
  }
  return operation.wait();
}

/// Runs work that blocks on a helper thread, with a client of its own that has the same options. A cancel closes that
/// client, and has the work's second argument throw.
template <class T>
Operation<T> run_on_own_client(Client client, std::function<T(const Client&, const std::function<void()>&)> work) {
  ClientOptions options = client.options();
  options.shared = true;
  const Client own(options);
  const Promise<T> promise(client, {Duration::max()});
  Operation<T> outcome = promise.operation();
  Operation<void> job = client.async_run([&](const std::atomic<bool>& stopping) {
    try {
      promise.set_value(work(own, [&] {
        if (stopping) fail(Errc::cancelled, "the operation was cancelled");
      }));
    } catch (...) {
      promise.set_error(current_error("a background job"));
    }
  });
  const AtExit close([&] { own.close(); });
  if (job.done()) co_await job;
  co_return co_await outcome;
}

}  // namespace longarm
