#pragma once

#include <functional>
#include <longarm/client.hpp>

#include "base/clock.hpp"

namespace longarm::weights {

/// Waits, and calls the program's `while_waiting` meanwhile.
class Waiter {
 public:
  explicit Waiter(std::function<void()> while_waiting) : while_waiting_(std::move(while_waiting)) {}

  /// Until all have ended. If `while_waiting` throws, they are cancelled.
  template <class T>
  void wait_for_all(std::span<Operation<T>> operations) const {
    try {
      TimePoint due = Clock::now() + interval;
      for (Operation<T>& operation : operations) {
        while (!operation.wait_for(interval)) interrupt();
        if (Clock::now() < due) continue;
        due = Clock::now() + interval;
        interrupt();
      }
    } catch (...) {
      for (Operation<T>& operation : operations) operation.cancel(grace);
      throw;
    }
  }

  template <class T>
  T wait(Operation<T> operation) const {
    wait_for_all(std::span(&operation, 1));
    return operation.wait();
  }

  /// Until an operation of the client ends, or a moment has passed.
  void pause(const Client& client) const {
    client.wait(interval);
    interrupt();
  }

  void interrupt() const {
    if (while_waiting_) while_waiting_();
  }

 private:
  static constexpr Duration interval = 50ms;
  static constexpr Duration grace = 20ms;

  std::function<void()> while_waiting_;
};

}  // namespace longarm::weights
