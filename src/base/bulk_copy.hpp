#pragma once
// For copies that are far larger than the caches.

#include <cstddef>
#include <cstdint>
#include <functional>
#include "base/thread_pool.hpp"

namespace longarm {

/// As `memcpy`, but without first reading the target into the cache. `end_streaming` makes the bytes visible.
void copy_streaming(std::byte* to, const std::byte* from, std::size_t size);
void end_streaming();

/// Runs `work` here, and on threads of `pool` if a copy of `size` bytes is worth them and the process has cores to
/// spare. Returns when all have ended, and then throws what the first to fail threw.
void share_among_cores(ThreadPool& pool, std::uint64_t size, const std::function<void()>& work);

}  // namespace longarm
