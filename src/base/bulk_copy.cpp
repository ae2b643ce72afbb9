#include "base/bulk_copy.hpp"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

#include <algorithm>
#include <atomic>
#include <cstring>
#include <longarm/bytes.hpp>
#include <longarm/error.hpp>
#include <mutex>
#include <vector>

#include <condition_variable>
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/thread_pool.hpp"

namespace longarm {
namespace {

constexpr std::uint64_t bytes_worth_a_thread = 4_MiB;
constexpr unsigned most_copy_threads = 12;

/// The threads that all the process's copies have started.
std::atomic<unsigned> extra_copy_threads = 0;

}  // namespace

void copy_streaming(std::byte* to, const std::byte* from, std::size_t size) {
#if defined(__SSE2__)
  constexpr std::size_t line = 64;
  const std::size_t head = std::min(size, -reinterpret_cast<std::uintptr_t>(to) % line);
  std::memcpy(to, from, head);
  for (size -= head, to += head, from += head; size >= line; size -= line, to += line, from += line) {
    const auto* const source = reinterpret_cast<const __m128i*>(from);
    auto* const target = reinterpret_cast<__m128i*>(to);
    _mm_stream_si128(target, _mm_loadu_si128(source));
    _mm_stream_si128(target + 1, _mm_loadu_si128(source + 1));
    _mm_stream_si128(target + 2, _mm_loadu_si128(source + 2));
    _mm_stream_si128(target + 3, _mm_loadu_si128(source + 3));
  }
#endif
  std::memcpy(to, from, size);
}

void end_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

void share_among_cores(ThreadPool& pool, std::uint64_t size, const std::function<void()>& work) {
  if (size < 2 * bytes_worth_a_thread) return work();
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&]() noexcept {
    try {
      work();
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };

  const unsigned most = std::min(usable_cores(), most_copy_threads) - 1;
  std::vector<ThreadPool::JobId> helpers;
  helpers.reserve(most);
  std::size_t ended = 0;
  std::condition_variable one_ended;
  while (helpers.size() + 1 < size / bytes_worth_a_thread && helpers.size() < most && extra_copy_threads < most) {
    std::function<void()> job = [&] {
      guarded();
      const std::lock_guard lock(mutex);
      ++ended;
      one_ended.notify_one();
    };
    const ThreadPool::JobId id = pool.try_run(job);
    if (id == 0) break;
    helpers.push_back(id);
    ++extra_copy_threads;
  }
  guarded();
  const std::size_t started = std::ranges::count_if(helpers, [&](ThreadPool::JobId id) { return !pool.withdraw(id); });
  std::unique_lock lock(mutex);
  one_ended.wait(lock, [&] { return ended == started; });
  extra_copy_threads -= static_cast<unsigned>(helpers.size());
  if (failure) std::rethrow_exception(failure);
}

}  // namespace longarm
