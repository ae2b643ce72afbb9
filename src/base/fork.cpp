#include "base/fork.hpp"

#include <pthread.h>

#include "base/error.hpp"

namespace longarm {

unsigned fork_generation() {
  static unsigned generation = 0;  // Changes only in a new child, which has one thread.
  static const int failure = pthread_atfork(nullptr, nullptr, [] { ++generation; });
  if (failure != 0) throw errno_error("watch for forks", failure);
  return generation;
}

}  // namespace longarm
