#include "base/random.hpp"

#include <sodium.h>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace longarm {

void fill_random(Bytes bytes) {
  const ForkGuard guard;  // A child forked during the first call would wait for that call for ever.
  static const int started = sodium_init();
  if (started < 0) fail(Errc::system, "cannot start libsodium");
  randombytes_buf(bytes.data(), bytes.size());
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  while (id == 0) fill_random({&id, sizeof id});
  return id;
}

}  // namespace longarm
