#include "world.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace longarm::cuda {

thread_local std::vector<Context> context_stack;

World& world() {
  static auto* const only = new World();
  return *only;
}

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "a rule of the CUDA driver was broken: %s\n", rule);
  std::abort();
}

bool OpaqueStream::advance(std::uint64_t count, bool hurry) {
  for (; done < count; ++done, work.pop_front()) {
    Work& next = work.front();
    if (next.is_host_function) {
      if (!next.running.valid()) next.running = std::async(std::launch::async, next.run);
      if (next.running.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    } else {
      if (!hurry && StandInClock::now() < next.due) return false;
      next.run();
    }
  }
  return true;
}

World::World() {
  if (const char* const name = std::getenv("STAND_IN_FAIL")) failing = name;
  for (int gpu = 0; gpu < stand_in_gpus; ++gpu) contexts.at(gpu).gpu = streams.emplace_back().gpu = gpu;
}

std::pair<const Address, Allocation>* World::find(Address address) {
  const auto after = allocations.upper_bound(address);
  if (after == allocations.begin()) return nullptr;
  auto& before = *std::prev(after);
  return address - before.first < before.second.size ? &before : nullptr;
}

std::byte* World::reach(Address address, std::size_t size) {
  if (const auto* const found = find(address)) {
    require(address + size <= found->first + found->second.size, "a copy stays within one allocation");
    return found->second.contents + (address - found->first);
  }
  const auto after = pinned.upper_bound(address);
  require(after != pinned.begin() && address + size <= std::prev(after)->first + std::prev(after)->second,
          "each side of a copy is live device memory, or pinned");
  return reinterpret_cast<std::byte*>(address);
}

Address World::map(Allocation allocation) {
  void* const device = mmap(nullptr, allocation.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  void* const contents = mmap(nullptr, allocation.size, PROT_READ | PROT_WRITE, MAP_SHARED, allocation.fd, 0);
  require(device != MAP_FAILED && contents != MAP_FAILED, "the host has room for the stand-in's memory");
  allocation.contents = static_cast<std::byte*>(contents);
  return allocations.emplace(reinterpret_cast<Address>(device), std::move(allocation)).first->first;
}

void World::unmap(Address address) {
  const auto entry = allocations.extract(address);
  require(!entry.empty(), "what is freed was allocated");
  munmap(reinterpret_cast<void*>(address), entry.mapped().size);
  munmap(entry.mapped().contents, entry.mapped().size);
  close(entry.mapped().fd);
}

int World::current() {
  require(!context_stack.empty(), "the thread has a context");
  return context_stack.back()->gpu;
}

OpaqueStream& World::stream(Stream given) {
  if (reinterpret_cast<std::uintptr_t>(given) <= per_thread_stream) {
    require(!blocking_stream_is_captured, "the legacy stream isn't used while a blocking stream is captured");
    return streams.at(current());
  }
  require(given->gpu == current(), "a stream is used in its own context");
  return *given;
}

void World::queue(Stream given, std::function<void()> run, bool is_host_function) {
  stream(given).work.push_back(
      {StandInClock::now() + std::chrono::microseconds(100), std::move(run), is_host_function});
}

}  // namespace longarm::cuda
