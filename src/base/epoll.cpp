#include "base/epoll.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace longarm {

Epoll::Epoll() : fd_(Descriptor::make([] { return check(epoll_create1(EPOLL_CLOEXEC), "create an epoll set"); })) {}

void Epoll::add(int fd, std::uint32_t events, void* tag) const {
  epoll_event event{.events = events, .data = {.ptr = tag}};
  check(epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd, &event), "watch a descriptor");
}

void Epoll::change(int fd, std::uint32_t events, void* tag) const {
  epoll_event event{.events = events, .data = {.ptr = tag}};
  check(epoll_ctl(fd_.get(), EPOLL_CTL_MOD, fd, &event), "watch a descriptor");
}

void Epoll::remove(int fd) const noexcept {
  if (epoll_ctl(fd_.get(), EPOLL_CTL_DEL, fd, nullptr) < 0) {
    log(LogLevel::error, "cannot stop watching a descriptor: errno {}", errno);
  }
}

std::span<epoll_event> Epoll::wait(std::span<epoll_event> events, int timeout_ms) const {
  const int count = epoll_wait(fd_.get(), events.data(), static_cast<int>(events.size()), timeout_ms);
  if (count < 0 && errno == EINTR) return {};
  return events.first(static_cast<std::size_t>(check(count, "wait for events")));
}

}  // namespace longarm
