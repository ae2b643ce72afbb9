#pragma once
// A stand-in for libcuda.so.1, with two GPUs. It is stricter than the real one:
// - The CPU faults on its device memory.
// - Work runs as late as it can, when a query or a wait asks for it, and only in the order of its stream.
// - A copy's host side must be pinned, and its device side within one allocation.
// - A copy between GPUs needs peer access, and an event is recorded on a stream of its own GPU.
// - Each call can be made to fail, by `standInFail` or by naming it in STAND_IN_FAIL.
// A broken rule ends the process.

#include <chrono>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <string>

#include <set>
#include "memory/gpu/cuda.hpp"

namespace longarm::cuda {

using StandInClock = std::chrono::steady_clock;

inline constexpr int stand_in_gpus = 2;
inline constexpr std::size_t stand_in_memory = std::size_t{4} << 30U;
inline constexpr Status not_supported = 801;
inline constexpr Status injected_failure = 999;

struct OpaqueContext {
  int gpu = 0;
};

struct OpaqueStream {
  struct Work {
    StandInClock::time_point due;
    std::function<void()> run;
    bool is_host_function = false;  ///< It runs on a thread of its own, since it may block.
    std::shared_future<void> running{};
  };

  /// Runs what is due, or with `hurry` all that can be run. Returns whether `count` items are done.
  bool advance(std::uint64_t count, bool hurry);
  [[nodiscard]] std::uint64_t queued() const { return done + work.size(); }

  int gpu = 0;
  std::deque<Work> work;
  std::uint64_t done = 0;
};

struct OpaqueEvent {
  Stream stream = nullptr;
  std::uint64_t count = 0;
  int gpu = 0;
};

struct Allocation {
  std::size_t size = 0;
  int gpu = 0;
  int fd = -1;
  std::byte* contents = nullptr;  ///< A second mapping, for the stand-in itself.
  std::string handle{};           ///< If it is another process's.
  int opens = 0;
  bool sync_memops = false;
};

struct World {
  World();

  /// Null unless the address is device memory.
  std::pair<const Address, Allocation>* find(Address address);
  /// Where the stand-in reaches a side of a copy.
  std::byte* reach(Address address, std::size_t size);
  Address map(Allocation allocation);
  void unmap(Address address);
  /// The calling thread's GPU.
  static int current();
  /// Resolves the default streams.
  OpaqueStream& stream(Stream given);
  void queue(Stream given, std::function<void()> run, bool is_host_function = false);

  std::mutex mutex;
  std::array<OpaqueContext, stand_in_gpus> contexts;
  std::deque<OpaqueStream> streams;  // The GPUs' default ones come first.
  std::map<Address, Allocation> allocations;
  std::map<Address, std::size_t> pinned;
  std::set<std::pair<int, int>> peers;  // Which GPU reaches which.
  bool blocking_stream_is_captured = false;
  int flushes = 0;
  std::string failing = "none";
  int calls_before_failure = 0;
};

World& world();
extern thread_local std::vector<Context> context_stack;
void require(bool condition, const char* rule);

}  // namespace longarm::cuda
