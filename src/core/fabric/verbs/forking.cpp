#include "fabric/verbs/forking.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "fabric/verbs/rdma_core.hpp"

namespace longarm::fabric::verbs {
namespace {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

/// Runs in a new child. A mapping of a queue or a doorbell holds the device's file open as a descriptor does, and with
/// it the parent's queue pairs and pinned memory, even after the parent's death. Plain memory takes its place.
void replace_device_mappings() {
  const std::unique_ptr<std::FILE, CloseFile> maps(std::fopen("/proc/self/maps", "re"));
  std::array<char, 4352> line{};  // The fields, and the longest path.
  while (maps && std::fgets(line.data(), line.size(), maps.get()) != nullptr) {
    if (std::strstr(line.data(), " /dev/infiniband/uverbs") == nullptr) continue;
    char* dash = nullptr;
    const std::uintptr_t start = std::strtoull(line.data(), &dash, 16);
    const std::uintptr_t end = std::strtoull(dash + 1, nullptr, 16);
    auto* address = reinterpret_cast<void*>(start);
    constexpr int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    if (mmap(address, end - start, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) munmap(address, end - start);
  }
}

/// Before Linux 5.12, a fork could move the parent's pinned pages away from under the device.
bool protect_pinned_memory() {
  if (core.ibv_is_fork_initialized != nullptr && core.ibv_is_fork_initialized() != IBV_FORK_DISABLED) return true;
  return core.ibv_fork_init() == 0;
}

}  // namespace

void prepare_for_forks() {
  static ForkSafeMutex mutex;
  static bool prepared = false;
  bool safe = true;
  int failure = 0;
  if (const std::lock_guard lock(mutex); !prepared) {
    safe = protect_pinned_memory();
    failure = pthread_atfork(nullptr, nullptr, replace_device_mappings);
    prepared = failure == 0;
  }
  if (failure != 0) throw errno_error("watch for forks", failure);
  if (!safe) log(LogLevel::warning, "RDMA is not safe from forks on this kernel; set RDMAV_FORK_SAFE=1");
}

}  // namespace longarm::fabric::verbs
