#pragma once

#include <longarm/client.hpp>
#include <longarm/operation.hpp>

namespace longarm {

namespace detail {
struct PromiseState;

/// The untyped half of `Promise<T>`.
class LONGARM_API PromiseCore {
 public:
  PromiseCore(const Client& client, const WaitOptions& options);
  PromiseCore(const PromiseCore&) = delete;
  PromiseCore& operator=(const PromiseCore&) = delete;
  ~PromiseCore();

  Pending take_operation(Callback&& on_cancel);
  bool settle(std::unique_ptr<Value> value, std::optional<Error> error);

 private:
  std::shared_ptr<PromiseState> state_;
  Pending operation_;
};
}  // namespace detail

/// The means to end an `Operation<T>` from the program's own code. Copies share it.
///
/// The operation ends with `timed_out` at the timeout, and with `cancelled` if the last copy goes with nothing set.
template <class T>
class Promise {
 public:
  explicit Promise(const Client& client, WaitOptions options = {})
      : core_(std::make_shared<detail::PromiseCore>(client, options)) {}

  /// Once only.
  Operation<T> operation() const { return Operation<T>(core_->take_operation({})); }
  /// The same, for work that must be stopped. If the operation is cancelled, dropped or out of time before anything
  /// is set, `on_cancel()` runs inside a `wait` or `poll`, or the drop. The operation ends when that has returned.
  template <std::invocable Function>
  Operation<T> operation(Function on_cancel) const {
    return Operation<T>(
        core_->take_operation(detail::Callback([run = std::move(on_cancel)](detail::Pending&) mutable { run(); })));
  }

  // From any thread, even if the client isn't shared: the operation ends inside the client's next `wait` or `poll`.
  // They return false, and do nothing, if something has been set or the operation has been given up.
  bool set_value() const
    requires std::is_void_v<T>
  {
    return core_->settle(nullptr, std::nullopt);
  }
  template <class Given = T>
    requires std::is_convertible_v<Given, T>
  bool set_value(Given&& value) const {
    return core_->settle(std::make_unique<detail::ValueOf<T>>(std::forward<Given>(value)), std::nullopt);
  }
  bool set_error(const Error& error) const { return core_->settle(nullptr, error); }

 private:
  std::shared_ptr<detail::PromiseCore> core_;
};

}  // namespace longarm
