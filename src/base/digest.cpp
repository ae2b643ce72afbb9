#include "base/digest.hpp"

#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // Replaces the functions below by ones that use AVX2 or AVX-512 where there is one.
#endif

#include "base/error.hpp"

namespace longarm {

Digest::Digest() : state_(XXH3_createState()) {
  if (!state_ || XXH3_128bits_reset(state_.get()) != XXH_OK) throw errno_error("compute a digest", ENOMEM);
}

void Digest::add(ConstBytes bytes) {
  if (XXH3_128bits_update(state_.get(), bytes.data(), bytes.size()) != XXH_OK)
    fail(Errc::system, "cannot compute a digest");
}

std::string Digest::text() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

void Digest::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

std::uint64_t quick_hash(ConstBytes bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace longarm
