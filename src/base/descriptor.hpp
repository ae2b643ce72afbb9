#pragma once

#include <unistd.h>

#include <longarm/bytes.hpp>
#include <optional>
#include <string_view>
#include <utility>

#include "base/clock.hpp"
#include "base/fork.hpp"

namespace longarm {

/// Owns a file descriptor. In a forked child the file is closed, and this is empty.
class Descriptor {
 public:
  Descriptor() = default;
  /// Empty if `fd` is negative. A child that another thread forked just before this would keep the file open, so
  /// use `make` for all but files on disk, whose opening can block.
  explicit Descriptor(int fd);
  /// Owns what `create` returns, with no fork in between. `create` runs under a `ForkGuard`.
  template <class Create>
  static Descriptor make(Create create) {
    const ForkGuard guard;
    return Descriptor(create());
  }

  Descriptor(Descriptor&& other) noexcept : state_(std::exchange(other.state_, {})) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor dropped(std::move(other));
    std::swap(state_, dropped.state_);
    return *this;
  }
  ~Descriptor() {
    if (state_.fd >= 0) close();
  }

  /// Forked children get this one too. Only for a file that the parent never needs closed, such as a region's memory.
  void keep_in_children();

  [[nodiscard]] int get() const { return forked_since(state_.born) ? inherited() : state_.fd; }
  explicit operator bool() const { return get() >= 0; }

 private:
  struct State {
    int fd = -1;
    unsigned born = 0;
    std::optional<detail::FileIdentity> kept;
  };

  [[nodiscard]] int inherited() const noexcept;
  void close() const noexcept;

  State state_;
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
