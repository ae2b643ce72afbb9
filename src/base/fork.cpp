#include "base/fork.hpp"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <vector>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/intrusive_list.hpp"

namespace longarm {
namespace {

/// The number of threads that hold a `ForkGuard`, plus `fork_pending` from the start of a fork to its end.
std::atomic<std::uint32_t> fork_state = 0;
constexpr std::uint32_t fork_pending = 1U << 31U;
thread_local unsigned guards_held = 0;

struct ForeignEntry : ListHook {
  int fd = -1;
  detail::FileIdentity file;
};

struct Enrolled {
  std::vector<bool> owned;  ///< By number.
  std::size_t owned_count = 0;
  IntrusiveList<ForeignEntry> foreign;
};

constinit ForkSafeMutex enrolled_mutex;
Enrolled* enrolled = nullptr;  // Never destroyed: servers may still run while the process exits.

/// The child closes this pipe after all else, which tells the parent that it has let go.
std::array<int, 2> child_done{-1, -1};

Enrolled& enrolled_locked() {
  if (enrolled == nullptr) enrolled = new Enrolled;
  return *enrolled;
}

/// Adds `amount` to the state when no fork is under way.
void add_between_forks(std::uint32_t amount) {
  for (std::uint32_t state = fork_state;;) {
    if ((state & fork_pending) != 0) {
      fork_state.wait(state);
      state = fork_state;
    } else if (fork_state.compare_exchange_weak(state, state + amount)) {
      return;
    }
  }
}

void before_fork() {
  add_between_forks(fork_pending);
  const std::uint32_t alone = fork_pending + (guards_held > 0 ? 1 : 0);
  for (std::uint32_t state = fork_state; state != alone; state = fork_state) fork_state.wait(state);
  const bool any = enrolled != nullptr && (enrolled->owned_count > 0 || !enrolled->foreign.empty());
  if (!any || pipe2(child_done.data(), O_CLOEXEC) < 0) child_done = {-1, -1};
}

void after_fork_in_parent() {
  const int fork_errno = errno;
  const auto [done, childs_end] = child_done;
  if (done >= 0) ::close(childs_end);
  fork_state -= fork_pending;
  fork_state.notify_all();
  if (done >= 0) {
    // Bounded, because a debugger may hold the child before it has run.
    const TimePoint limit = Clock::now() + std::chrono::seconds(1);
    pollfd closed{done, POLLIN, 0};
    while (Clock::now() < limit && poll(&closed, 1, 100) <= 0) {
    }
    ::close(done);
  }
  errno = fork_errno;
}

/// Every use of an O_PATH descriptor fails, but it keeps the number from being given to another file.
void replace_with_placeholder(int fd) {
  ::close(fd);  // First, so that a number is free even at the descriptor limit.
  const int placeholder = ::open("/", O_PATH | O_CLOEXEC);
  if (placeholder < 0 || placeholder == fd) return;
  dup3(placeholder, fd, O_CLOEXEC);  // If it fails, the number stays closed.
  ::close(placeholder);
}

void after_fork_in_child() {
  ++detail::forks_seen;
  if (enrolled != nullptr) {
    for (std::size_t fd = 0; fd < enrolled->owned.size(); ++fd) {
      if (enrolled->owned[fd]) ::close(static_cast<int>(fd));
    }
    enrolled->owned.clear();
    enrolled->owned_count = 0;
    while (!enrolled->foreign.empty()) {
      const ForeignEntry& entry = enrolled->foreign.pop_front();
      if (detail::FileIdentity::of(entry.fd) == entry.file) replace_with_placeholder(entry.fd);
    }
  }
  for (const int end : child_done) {
    if (end >= 0) ::close(end);
  }
  fork_state -= fork_pending;
}

// When the library is loaded: a first use could be overtaken by another thread's fork.
const int atfork_failure = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);

}  // namespace

unsigned fork_generation() {
  if (atfork_failure != 0) throw errno_error("watch for forks", atfork_failure);
  return detail::forks_seen;
}

void ForkGuard::enter() noexcept {
  if (guards_held++ > 0) return;
  const int before = errno;
  add_between_forks(1);
  errno = before;
}

void ForkGuard::leave() noexcept {
  if (--guards_held > 0 || (fork_state.fetch_sub(1) & fork_pending) == 0) return;
  const int before = errno;
  fork_state.notify_all();
  errno = before;
}

ForeignDescriptor::ForeignDescriptor(int fd) {
  auto entry = std::make_unique<ForeignEntry>();
  entry->fd = fd;
  entry->file = detail::FileIdentity::of(fd);
  if (entry->file == detail::FileIdentity()) return;
  const std::lock_guard lock(enrolled_mutex);
  enrolled_locked().foreign.push_back(*entry);
  entry_.reset(entry.release());
}

void ForeignDescriptor::Withdraw::operator()(const void* entry) const noexcept {
  const std::lock_guard lock(enrolled_mutex);
  delete static_cast<const ForeignEntry*>(entry);
}

namespace detail {

FileIdentity FileIdentity::of(int fd) noexcept {
  struct stat facts {};
  if (fstat(fd, &facts) < 0) return {};
  return {.device = facts.st_dev, .inode = facts.st_ino};
}

void close_in_children(int fd) {
  const std::lock_guard lock(enrolled_mutex);
  Enrolled& all = enrolled_locked();
  all.owned.resize(std::max<std::size_t>(all.owned.size(), fd + 1));
  all.owned[fd] = true;
  ++all.owned_count;
}

void leave_open_in_children(int fd) noexcept {
  const std::lock_guard lock(enrolled_mutex);
  enrolled->owned[fd] = false;
  --enrolled->owned_count;
}

}  // namespace detail
}  // namespace longarm
