#include "operation.hpp"

#include <longarm/client.hpp>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "bindings.hpp"
#include "convert.hpp"

namespace longarm::python {
namespace {

// Ctrl-C ends a wait within the sum of the first two.
constexpr Duration wait_slice = 20ms;
constexpr Duration hurried_grace = 30ms;
constexpr Duration usual_grace = 1s;

bool interpreter_exiting = false;

/// Whether Ctrl-C has been pressed. Its handler still runs afterwards.
bool interrupt_pending() {
  if (PyOS_InterruptOccurred() == 0) return false;
  PyErr_SetInterrupt();
  return true;
}

}  // namespace

/// The tokens of operations that have ended, for one event loop. Any thread that drives their client posts them.
class Completions {
 public:
  [[nodiscard]] int fd() const { return wakeup_.fd(); }

  void post(std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    tokens_.push_back(token);
    if (!polling_ && !std::exchange(signalled_, true)) wakeup_.signal();
  }

  std::vector<std::uint64_t> poll(const Client& client) {
    set_polling(true);
    try {
      client.poll();
    } catch (...) {
      set_polling(false);
      throw;
    }
    const std::lock_guard lock(mutex_);
    polling_ = false;
    if (std::exchange(signalled_, false)) wakeup_.clear();
    return std::exchange(tokens_, {});
  }

 private:
  void set_polling(bool polling) {
    const std::lock_guard lock(mutex_);
    polling_ = polling;
  }

  Wakeup wakeup_;
  std::mutex mutex_;
  std::vector<std::uint64_t> tokens_;
  bool polling_ = false;  // The loop is about to take the tokens, so it needs no waking.
  bool signalled_ = false;
};

/// Those who await one operation.
class Watchers {
 public:
  void add(std::shared_ptr<Completions> completions, std::uint64_t token) {
    const std::lock_guard lock(mutex_);
    if (ended_) return completions->post(token);
    waiting_.emplace_back(std::move(completions), token);
  }

  void announce() {
    const std::lock_guard lock(mutex_);
    ended_ = true;
    for (const auto& [completions, token] : waiting_) completions->post(token);
    waiting_.clear();
  }

 private:
  std::mutex mutex_;
  bool ended_ = false;
  std::vector<std::pair<std::shared_ptr<Completions>, std::uint64_t>> waiting_;
};

void AnyOperation::announce(Watchers& watchers) { watchers.announce(); }

AnyOperation::~AnyOperation() {
  if (!running_ || forked_since(born_)) return;
  try {
    if (running_->done()) return;
    bool hurry = interpreter_exiting;
    while (!without_gil([&] {
      running_->cancel(hurry ? hurried_grace : usual_grace);
      return running_->wait_for(wait_slice);
    })) {
      hurry = hurry || interrupt_pending();
    }
  } catch (const Error& error) {  // Destroying `running_` waits for it all the same.
    log(LogLevel::error, "{}", error.what());
  }
}

void AnyOperation::refuse_if_inherited() const {
  if (forked_since(born_)) {
    fail(Errc::invalid_argument, "this operation was started before a fork, and runs in the parent; start another");
  }
}

void AnyOperation::settle() {
  const std::vector<Memory> held = std::move(held_);
  const std::unique_ptr<Typed> ended = std::move(running_);
  in_use_ = true;  // Making the value may run Python code, and so let other threads in.
  try {
    value_ = ended->take();
  } catch (const Error& error) {
    error_ = error;
  } catch (...) {
    error_.emplace(Errc::cancelled, "the operation's result was lost to an earlier exception", true);
    in_use_ = false;
    if (watchers_) watchers_->announce();
    throw;
  }
  in_use_ = false;
  if (watchers_) watchers_->announce();
}

void AnyOperation::pass_on_requests() {
  if (in_use_ || !running_) return;
  if (const auto grace = std::exchange(cancel_requested_, std::nullopt)) running_->cancel(*grace);
  if (std::exchange(watch_requested_, false)) running_->on_ready(watchers_);
}

bool AnyOperation::done() {
  if (running_ || in_use_) refuse_if_inherited();
  if (in_use_) return false;
  if (running_ && running_->done()) settle();
  return !running_;
}

bool AnyOperation::advance(Duration slice) {
  if (done()) return true;
  if (in_use_) {
    without_gil([slice] { std::this_thread::sleep_for(std::min(slice, 1ms)); });
    return done();
  }
  in_use_ = true;
  bool ended = false;
  try {
    ended = without_gil([&] { return running_->wait_for(slice); });
  } catch (...) {
    in_use_ = false;
    throw;
  }
  in_use_ = false;
  ended ? settle() : pass_on_requests();
  return ended;
}

void AnyOperation::cancel(bool hurry) {
  if (done()) return;
  cancel_requested_ = hurry ? hurried_grace : cancel_requested_.value_or(usual_grace);
  pass_on_requests();
}

void AnyOperation::abort() {
  cancel(true);
  while (!advance(wait_slice)) {
  }
}

bool AnyOperation::wait_for(std::optional<Duration> limit) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point deadline = limit ? Clock::now() + *limit : Clock::time_point::max();
  for (Duration left = limit.value_or(wait_slice); !advance(std::min(left, wait_slice));) {
    if (PyErr_CheckSignals() != 0) {
      const std::exception_ptr raised = std::make_exception_ptr(nb::python_error());
      abort();
      std::rethrow_exception(raised);
    }
    left = std::chrono::ceil<Duration>(deadline - Clock::now());
    if (left <= Duration::zero()) return false;
  }
  return true;
}

nb::object AnyOperation::wait() {
  wait_for(std::nullopt);
  if (error_) throw Error(*error_);
  return value_;
}

void AnyOperation::watch(std::shared_ptr<Completions> completions, std::uint64_t token) {
  if (!watchers_) {
    watchers_ = std::make_shared<Watchers>();
    watch_requested_ = true;
  }
  watchers_->add(std::move(completions), token);
  pass_on_requests();
  if (done()) watchers_->announce();
}

void bind_operations(nb::module_& module) {
  struct SharedCompletions {
    std::shared_ptr<Completions> completions = std::make_shared<Completions>();
  };
  nb::class_<SharedCompletions>(module, "Completions")
      .def(nb::init<>())
      .def("fd", [](const SharedCompletions& self) { return self.completions->fd(); })
      .def("poll", [](const SharedCompletions& self, const Held<Client>& client) {
        return to_python(without_gil([&] { return self.completions->poll(*client); }));
      });
  nb::class_<AnyOperation>(module, "Operation")
      .def("done", &AnyOperation::done)
      .def("cancel", &AnyOperation::cancel)
      .def("abort", &AnyOperation::abort)
      .def("wait", &AnyOperation::wait)
      .def(
          "wait_for", [](AnyOperation& self, nb::handle timeout) { return self.wait_for(to_wait(timeout).timeout); },
          nb::arg().none())
      .def("watch", [](AnyOperation& self, const SharedCompletions& loop, std::uint64_t token) {
        self.watch(loop.completions, token);
      });
  module.def("note_exit", [] { interpreter_exiting = true; });
}

}  // namespace longarm::python
