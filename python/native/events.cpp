// What the library's threads leave for the package's background thread: log lines, and memory to release.

#include <pthread.h>

#include <condition_variable>
#include <longarm/log.hpp>
#include <mutex>

#include "base/error.hpp"
#include "bindings.hpp"
#include "convert.hpp"
#include "memory.hpp"

namespace longarm::python {
namespace {

struct Events {
  std::mutex mutex;
  std::condition_variable arrived;
  std::vector<Memory*> released;
  std::vector<std::pair<LogLevel, std::string>> lines;
};

// Never destroyed, as threads outlive the interpreter. A forked child gets a new one, as the mutex may be held.
Events* events = nullptr;

void queue_line(LogLevel level, std::string_view line) {
  constexpr std::size_t most_lines = 10'000;
  const std::lock_guard lock(events->mutex);
  if (events->lines.size() < most_lines) events->lines.emplace_back(level, line);
  events->arrived.notify_one();
}

template <class Items>
Items take_events(Items& items) {
  const std::lock_guard lock(events->mutex);
  return std::exchange(items, {});
}

}  // namespace

void release_later(Memory* memory) noexcept {
  const std::lock_guard lock(events->mutex);
  events->released.push_back(memory);
  events->arrived.notify_one();
}

void bind_events(nb::module_& module) {
  events = new Events;
  if (const int code = pthread_atfork(nullptr, nullptr, [] { events = new Events; })) {
    throw errno_error("watch for forks", code);
  }
  module.def("start_logging", [] { without_gil([] { set_log_sink(queue_line, LogLevel::debug); }); });
  module.def("stop_logging", [] { without_gil([] { set_log_sink({}); }); });
  module.def("wait_for_events", [] {
    without_gil([] {
      std::unique_lock lock(events->mutex);
      events->arrived.wait(lock, [] { return !events->released.empty() || !events->lines.empty(); });
    });
  });
  module.def("release_memory", [] {
    for (const Memory* memory : take_events(events->released)) delete memory;
  });
  module.def("take_log_lines", [] {
    nb::list lines;
    for (const auto& [level, line] : take_events(events->lines)) {
      lines.append(nb::make_tuple(static_cast<int>(level), to_python(line)));
    }
    return lines;
  });
}

}  // namespace longarm::python
