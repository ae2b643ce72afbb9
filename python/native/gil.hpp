#pragma once
// The extension's rule: no thread of the library ever takes the GIL. What those threads have for Python (calls, log
// lines, memory to release, ended operations) goes into queues that Python's own threads empty. So no lock of the
// library can deadlock against the GIL, and none of its threads is caught by the interpreter's exit.

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <optional>
#include <utility>

namespace longarm::python {

namespace nb = nanobind;

/// Runs `body`, which takes the GIL or runs Python code. While the interpreter exits, Python before 3.14 ends a
/// daemon thread there by unwinding its stack, which aborts in a destructor. This parks the thread instead.
/// Catching the unwinding would abort too, while an exception is being handled. `body` itself never throws.
template <class Body>
[[gnu::noinline]] auto park_at_exit(Body body) {
  struct Parker {
    bool has_returned = false;
    ~Parker() {
      if (has_returned) return;
      while (true) pause();
    }
  } parker;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    parker.has_returned = true;
  } else {
    auto result = body();
    parker.has_returned = true;
    return result;
  }
}

/// Runs `body` with the GIL released. Unlike `nb::gil_scoped_release`, it is safe in a daemon thread.
template <class Body>
auto without_gil(Body&& body) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() {
      park_at_exit([this] { PyEval_RestoreThread(state); });
    }
  } const released;
  return body();
}

/// A handle of the library as a Python object. Its destructor may wait, so it runs without the GIL.
template <class Handle>
class Held {
 public:
  explicit Held(Handle handle) : handle_(std::move(handle)) {}
  Held(Held&& other) noexcept : handle_(std::exchange(other.handle_, std::nullopt)) {}
  ~Held() {
    if (handle_) without_gil([this] { handle_.reset(); });
  }

  Handle& operator*() { return *handle_; }
  Handle* operator->() { return &*handle_; }
  const Handle& operator*() const { return *handle_; }
  const Handle* operator->() const { return &*handle_; }

 private:
  std::optional<Handle> handle_;
};

/// Gives a handle to Python.
template <class Handle>
nb::object hold(Handle handle) {
  return nb::cast(Held<Handle>(std::move(handle)));
}

}  // namespace longarm::python
