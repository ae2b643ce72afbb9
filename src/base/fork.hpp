#pragma once
// A forked child shares its parent's sockets, epoll sets and devices, and has none of its threads.
// So it must leave alone whatever it inherited, even while it exits.

#include <memory>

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

}  // namespace longarm
