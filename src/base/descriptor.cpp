#include "base/descriptor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {

Descriptor::Descriptor(int fd) {
  if (fd < 0) return;
  try {
    detail::close_in_children(fd);
  } catch (...) {
    ::close(fd);
    throw;
  }
  state_ = {.fd = fd, .born = detail::forks_seen, .kept{}};
}

void Descriptor::keep_in_children() {
  if (state_.kept || !*this) return;
  state_.kept = detail::FileIdentity::of(state_.fd);
  detail::leave_open_in_children(state_.fd);
}

// A child may close all that it inherited, as daemons do, and then give the numbers to other files.
int Descriptor::inherited() const noexcept {
  return state_.kept && detail::FileIdentity::of(state_.fd) == *state_.kept ? state_.fd : -1;
}

// Linux frees the descriptor whatever `close` returns.
void Descriptor::close() const noexcept {
  if (!*this) return;
  if (state_.kept) {  // With no guard, because freeing a large region's memory is slow.
    ::close(state_.fd);
    return;
  }
  const ForkGuard guard;
  detail::leave_open_in_children(state_.fd);
  ::close(state_.fd);
}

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

Wakeup::Wakeup()
    : fd_(Descriptor::make([] { return check(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an eventfd"); })) {}

void Wakeup::signal() const noexcept {
  if (eventfd_write(fd(), 1) < 0) log(LogLevel::error, "cannot signal an eventfd: errno {}", errno);
}

void Wakeup::clear() const noexcept {
  eventfd_t count = 0;
  if (eventfd_read(fd(), &count) < 0 && errno != EAGAIN) {
    log(LogLevel::error, "cannot clear an eventfd: errno {}", errno);
  }
}

Alarm::Alarm()
    : fd_(Descriptor::make(
          [] { return check(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "create a timer"); })) {}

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
