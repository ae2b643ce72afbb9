#pragma once

#include <unistd.h>

#include <longarm/bytes.hpp>
#include <utility>

#include "base/clock.hpp"

namespace longarm {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor dropped(std::move(other));
    std::swap(fd_, dropped.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);  // Linux frees the descriptor whatever close returns.
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

/// Writes all of `bytes`, or throws an error that mentions `name`.
void write_all(int fd, ConstBytes bytes, std::string_view name);

/// A descriptor that any thread can make readable.
class Wakeup {
 public:
  Wakeup();
  [[nodiscard]] int fd() const { return fd_.get(); }
  void signal() const noexcept;
  void clear() const noexcept;

 private:
  Descriptor fd_;
};

/// A descriptor that becomes readable at a set time.
class Alarm {
 public:
  Alarm();
  [[nodiscard]] int fd() const { return fd_.get(); }
  /// Replaces the time, and clears an earlier ring. `never` turns it off.
  void set(TimePoint when) const;

 private:
  Descriptor fd_;
};

}  // namespace longarm
