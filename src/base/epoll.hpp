#pragma once

#include <sys/epoll.h>

#include <span>

#include "base/descriptor.hpp"

namespace longarm {

/// An epoll set. Remove a descriptor before closing it: a copy in a child that hasn't yet reached `exec` would keep it
/// in the set.
class Epoll {
 public:
  Epoll();
  [[nodiscard]] int fd() const { return fd_.get(); }

  void add(int fd, std::uint32_t events, void* tag) const;
  void change(int fd, std::uint32_t events, void* tag) const;
  void remove(int fd) const noexcept;
  /// Returns the part of `events` that it filled. A timeout of -1 waits for ever; a signal ends the wait.
  [[nodiscard]] std::span<epoll_event> wait(std::span<epoll_event> events, int timeout_ms) const;

 private:
  Descriptor fd_;
};

}  // namespace longarm
