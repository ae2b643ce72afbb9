#include "base/descriptor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {

void write_all(int fd, ConstBytes bytes, std::string_view name) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count = ::write(fd, bytes.data() + done, bytes.size() - done);
    const int reason = errno;
    if (count >= 0) {
      done += count;
    } else if (reason == EAGAIN) {  // Another process made the pipe non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      if (poll(&writable, 1, -1) < 0 && errno != EINTR) throw errno_error("wait for the output");
    } else if (reason != EINTR) {
      throw errno_error(fmt::format("write {}", name), reason);
    }
  }
}

Wakeup::Wakeup() : fd_(check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd")) {}

void Wakeup::signal() const noexcept {
  if (eventfd_write(fd(), 1) < 0) log(LogLevel::error, "cannot signal an eventfd: errno {}", errno);
}

void Wakeup::clear() const noexcept {
  eventfd_t count = 0;
  if (eventfd_read(fd(), &count) < 0 && errno != EAGAIN) {
    log(LogLevel::error, "cannot clear an eventfd: errno {}", errno);
  }
}

Alarm::Alarm() : fd_(check(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer")) {}

void Alarm::set(TimePoint when) const {
  itimerspec setting{};
  if (when != never) {
    // A time of zero would turn the timer off.
    const auto nanoseconds = std::max<std::int64_t>(1, std::chrono::nanoseconds(when.time_since_epoch()).count());
    setting.it_value = {.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000};
  }
  check(timerfd_settime(fd(), TFD_TIMER_ABSTIME, &setting, nullptr), "set a timer");
}

}  // namespace longarm
