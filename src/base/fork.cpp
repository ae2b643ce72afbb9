#include "base/fork.hpp"

#include <pthread.h>

#include "base/error.hpp"

namespace longarm {

unsigned fork_generation() {
  static const int failure = pthread_atfork(nullptr, nullptr, [] { ++detail::forks_seen; });
  if (failure != 0) throw errno_error("watch for forks", failure);
  return detail::forks_seen;
}

}  // namespace longarm
