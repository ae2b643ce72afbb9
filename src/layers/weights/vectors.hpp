#pragma once
// Choosing vector instructions for the CPU. SSE2 and NEON need no choosing, since every x86-64 and arm64 has them.

namespace longarm::weights {

#if defined(__x86_64__)
inline bool has_avx2() {
  static const bool has = __builtin_cpu_supports("avx2");
  return has;
}

template <class Loop>
[[gnu::target("avx2"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}
#endif

/// Runs a loop that the compiler can vectorise, as compiled for the widest vectors that this CPU has.
template <class Loop>
[[gnu::flatten]] void run_vectorised(const Loop& loop) {
#if defined(__x86_64__)
  if (has_avx2()) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace longarm::weights
