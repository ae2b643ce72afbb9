#pragma once
// Fences between plain copies of memory that another process, or a device, uses at the same time.

#include <atomic>

namespace longarm {

/// No later load passes an earlier one.
inline void order_loads() {
#if defined(__x86_64__) || defined(__SANITIZE_THREAD__)
  std::atomic_signal_fence(std::memory_order_seq_cst);  // x86 never lets one.
#else
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
}

/// No later store passes an earlier one, for a device either.
inline void order_stores() {
#if defined(__x86_64__)
  asm volatile("sfence" ::: "memory");  // A long copy may bypass the caches, and with them the usual order.
#elif defined(__aarch64__)
  asm volatile("dmb oshst" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace longarm
