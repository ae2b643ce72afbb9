#pragma once
// What ThreadSanitizer must be told. In other builds these do nothing.

#include <sys/uio.h>

#include <span>

#if defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define LONGARM_THREAD_SANITIZER
#endif
#endif

#if defined(LONGARM_THREAD_SANITIZER) || defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>

extern "C" {
void __tsan_read_range(void* start, unsigned long size);
void AnnotateIgnoreReadsBegin(const char* file, int line);
void AnnotateIgnoreReadsEnd(const char* file, int line);
void AnnotateBenignRaceSized(const char* file, int line, const void* start, unsigned long size, const char* reason);
}

namespace longarm::thread_sanitizer {

inline void release(void* tag) { __tsan_release(tag); }
inline void acquire(void* tag) { __tsan_acquire(tag); }
inline void allow_races(std::span<const std::byte> memory) {
  AnnotateBenignRaceSized(__FILE__, __LINE__, memory.data(), memory.size(), "allowed");
}

/// It would note the reads of a send only after the call, by when the peer may have answered, and the memory be reused.
auto send(std::span<const iovec> parts, auto system_call) {
  for (const iovec& part : parts) __tsan_read_range(part.iov_base, part.iov_len);
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  const auto result = system_call();
  AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  return result;
}

}  // namespace longarm::thread_sanitizer
#else
namespace longarm::thread_sanitizer {

inline void release(void* /*tag*/) {}
inline void acquire(void* /*tag*/) {}
inline void allow_races(std::span<const std::byte> /*memory*/) {}
auto send(std::span<const iovec> /*parts*/, auto system_call) { return system_call(); }

}  // namespace longarm::thread_sanitizer
#endif
