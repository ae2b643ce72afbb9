#pragma once
// A forked child has none of its parent's threads, and must not keep the parent's sockets, epoll sets or devices open.
// So `fork` closes the library's descriptors in the child, and returns in the parent when it has. The child then leaves
// alone whatever else it inherited, even while it exits.

#include <cstdint>
#include <memory>
#include <mutex>

namespace longarm {

namespace detail {
inline unsigned forks_seen = 0;  // Changes only in a new child, which has one thread.
}

/// Differs between a process and each child that it forks.
unsigned fork_generation();
/// Whether this is a child of the process whose generation was `born`.
inline bool forked_since(unsigned born) { return born != detail::forks_seen; }

/// As `std::make_shared`, but in a forked child the object is never destroyed.
template <class T, class... Args>
std::shared_ptr<T> make_process_owned(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [born = fork_generation()](T* object) {
            if (!forked_since(born)) delete object;
          }};
}

/// While one exists, `fork` waits. Any number of threads may hold one, and they nest. `errno` is left as it is.
///
/// A waiting `fork` holds back new guards. So under a guard, never wait for another thread, take no lock but a
/// `ForkSafeMutex`, and don't run the program's code.
class ForkGuard {
 public:
  ForkGuard() noexcept { enter(); }
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard() { leave(); }

 private:
  friend class ForkSafeMutex;
  static void enter() noexcept;
  static void leave() noexcept;
};

/// For state that a child goes on using: it is never locked at a fork. Holding it counts as holding a `ForkGuard`.
class ForkSafeMutex {
 public:
  void lock() {
    ForkGuard::enter();
    mutex_.lock();
  }
  void unlock() {
    mutex_.unlock();
    ForkGuard::leave();
  }

 private:
  std::mutex mutex_;
};

/// Enrols a descriptor that another library owns. While this exists, a forked child gets a useless descriptor under
/// that number, which the owner may still close. If the owner has closed it already, whatever other file has the
/// number by then is left alone. To leave no gap, hold a `ForkGuard` from the owner's open until this is made.
class ForeignDescriptor {
 public:
  ForeignDescriptor() = default;
  explicit ForeignDescriptor(int fd);

 private:
  struct Withdraw {
    void operator()(const void* entry) const noexcept;
  };
  std::unique_ptr<const void, Withdraw> entry_;
};

namespace detail {

/// Tells one open file from another that has taken its number. All zero if the descriptor is closed.
struct FileIdentity {
  static FileIdentity of(int fd) noexcept;
  bool operator==(const FileIdentity&) const = default;

  std::uint64_t device = 0;
  std::uint64_t inode = 0;
};

/// For `Descriptor`: the numbers that a forked child closes.
void close_in_children(int fd);
void leave_open_in_children(int fd) noexcept;

}  // namespace detail
}  // namespace longarm
