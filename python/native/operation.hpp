#pragma once
// Operation<T> for Python: waits that Ctrl-C ends, from any number of threads and event loops.

#include <longarm/operation.hpp>
#include <memory>
#include <vector>

#include "base/fork.hpp"
#include "memory.hpp"

namespace longarm::python {

class Completions;
class Watchers;

/// An operation of any type, and the memory that it uses. The GIL guards its members.
class AnyOperation {
 public:
  /// What depends on the type. Only `take` and the destructor need the GIL.
  class Typed {
   public:
    virtual ~Typed() = default;
    [[nodiscard]] virtual bool done() const = 0;
    virtual void cancel(Duration grace) = 0;
    virtual bool wait_for(Duration limit) = 0;
    virtual void on_ready(std::shared_ptr<Watchers> watchers) = 0;
    virtual nb::object take() = 0;
  };

  AnyOperation(std::unique_ptr<Typed> running, std::vector<Memory> held)
      : held_(std::move(held)), running_(std::move(running)) {}
  AnyOperation(AnyOperation&&) = default;
  /// Cancels it, and waits.
  ~AnyOperation();

  bool done();
  /// A hurried operation resets its connection rather than wait long for what is on the wire.
  void cancel(bool hurry);
  /// Returns `done()`. If a signal handler raises, the operation is hurried to its end first.
  bool wait_for(std::optional<Duration> limit);
  /// Waits, then returns the value or throws the error, as often as it is asked.
  nb::object wait();
  /// Cancels it in a hurry, and waits, whatever signals arrive.
  void abort();
  /// Posts `token` to `completions` once it has ended.
  void watch(std::shared_ptr<Completions> completions, std::uint64_t token);

  static void announce(Watchers& watchers);

 private:
  bool advance(Duration slice);
  void pass_on_requests();
  void settle();
  void refuse_if_inherited() const;

  std::vector<Memory> held_;        // Outlives `running_`.
  std::unique_ptr<Typed> running_;  // Null once the outcome is in `value_` or `error_`.
  nb::object value_;
  std::optional<Error> error_;
  // Only one thread at a time may use an Operation<T>. While `in_use_`, others leave their requests to that thread.
  bool in_use_ = false;
  std::optional<Duration> cancel_requested_;
  bool watch_requested_ = false;
  std::shared_ptr<Watchers> watchers_;
  unsigned born_ = fork_generation();
};

template <class T, class Convert>
class TypedOperation final : public AnyOperation::Typed {
 public:
  TypedOperation(Operation<T> operation, Convert convert)
      : convert_(std::move(convert)), operation_(std::move(operation)) {}

  [[nodiscard]] bool done() const override { return operation_.done(); }
  void cancel(Duration grace) override { operation_.cancel(grace); }
  bool wait_for(Duration limit) override { return operation_.wait_for(limit); }
  void on_ready(std::shared_ptr<Watchers> watchers) override {
    operation_.on_ready([watchers = std::move(watchers)] { AnyOperation::announce(*watchers); });
  }
  nb::object take() override {
    if constexpr (std::is_void_v<T>) {
      operation_.wait();
      return convert_();
    } else {
      return convert_(operation_.wait());
    }
  }

 private:
  Convert convert_;  // It may own the operation's memory, so it goes last.
  Operation<T> operation_;
};

/// Gives Python an operation that has started. `convert` makes its value a Python object.
template <class T, class Convert>
nb::object adopt(Operation<T> operation, Convert convert, std::vector<Memory> held = {}) {
  auto typed = std::make_unique<TypedOperation<T, Convert>>(std::move(operation), std::move(convert));
  return nb::cast(AnyOperation(std::move(typed), std::move(held)));
}

inline constexpr auto as_none = []() -> nb::object { return nb::none(); };

/// Runs `start` without the GIL, and adopts the operation that it returns.
template <class Start, class Convert>
  requires(!std::is_same_v<Convert, std::vector<Memory>>)
nb::object launch(Start start, Convert convert, std::vector<Memory> held = {}) {
  auto operation = without_gil(start);
  return adopt(std::move(operation), std::move(convert), std::move(held));
}

template <class Start>
nb::object launch(Start start, std::vector<Memory> held = {}) {
  return launch(std::move(start), as_none, std::move(held));
}

/// Runs `body`, which may copy `size` bytes. Getting the GIL back can take a whole switch interval, which is not
/// worth it for a few microseconds.
template <class Body>
auto without_gil_if_bulk(std::uint64_t size, Body&& body) {
  return size < 32_KiB ? body() : without_gil(body);
}

inline std::vector<Memory> just(Memory memory) {
  std::vector<Memory> held;
  held.push_back(std::move(memory));
  return held;
}

}  // namespace longarm::python
