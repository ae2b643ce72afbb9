// The least that a read of shared memory can cost: one memcpy.
// Usage: memcpy_floor SIZE BATCH SECONDS      Prints JSON. bench/peers builds and runs it.

#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

int main(int count, char** words) {
  if (count != 4) {
    std::fputs("usage: memcpy_floor SIZE BATCH SECONDS\n", stderr);
    return 2;
  }
  using Clock = std::chrono::steady_clock;
  const std::size_t size = std::stoul(words[1]);
  const std::size_t batch = std::stoul(words[2]);
  const double seconds = std::stod(words[3]);

  // Both start on a page, as a region and a pinned buffer do.
  struct alignas(4096) Page {
    char bytes[4096];
  };
  std::vector<Page> source(size * batch / sizeof(Page) + 1, Page{{1}});
  std::vector<Page> sink(source.size());
  void* (*volatile copy)(void*, const void*, std::size_t) = std::memcpy;  // So that no copy is optimised away.

  constexpr int rounds_per_look = 256;
  const auto start = Clock::now();
  double spent = 0;
  std::size_t copies = 0;
  do {
    for (int round = 0; round < rounds_per_look; ++round, copies += batch) {
      for (std::size_t at = 0; at < size * batch; at += size) {
        copy(reinterpret_cast<char*>(sink.data()) + at, reinterpret_cast<char*>(source.data()) + at, size);
      }
    }
    spent = std::chrono::duration<double>(Clock::now() - start).count();
  } while (spent < seconds);
  std::printf("{\"ops_per_second\":%.0f}\n", static_cast<double>(copies) / spent);
}
