#include "memory/gpu/gpu_sharing.hpp"

#include <fcntl.h>

#include <thread>

#include <list>
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/thread_pool.hpp"
#include "memory/region_memory.hpp"

namespace longarm::memory {
namespace {

/// The contents of the descriptor, in the host's byte order.
struct GpuShare {
  std::uint64_t process = 0;
  cuda::Address address = 0;  ///< In that process, which can't open a handle of its own.
  std::uint64_t offset = 0;   ///< A handle names a whole allocation.
  cuda::Uuid gpu{};
  cuda::IpcHandle handle{};
};

std::uint64_t this_process() {
  const ForkGuard guard;
  static const std::uint64_t id = random_id();  // A forked child that inherits it can't use CUDA.
  return id;
}

enum class LockFor : std::uint8_t { copy, mapping };

flock byte_of(std::uint64_t region_id, LockFor purpose, short type) {
  flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>((region_id >> 3U << 1U) + static_cast<unsigned>(purpose));
  range.l_len = 1;
  return range;
}

// A lock belongs to an open file, and the one that came is the server's, so each lock opens its own.
Descriptor take_lock(const Descriptor& shared, std::uint64_t region_id, LockFor purpose) {
  const std::string path = fmt::format("/proc/self/fd/{}", shared.get());
  constexpr const char* action = "lock a GPU region";
  Descriptor own = Descriptor::make([&] { return check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), action); });
  flock range = byte_of(region_id, purpose, F_RDLCK);
  check(fcntl(own.get(), F_OFD_SETLK, &range), action);
  return own;
}

bool wait_until_unlocked(const Descriptor& shared, std::uint64_t region_id, LockFor purpose, Duration limit) {
  for (const TimePoint deadline = deadline_after(Clock::now(), limit); Clock::now() < deadline;) {
    flock range = byte_of(region_id, purpose, F_WRLCK);
    if (fcntl(shared.get(), F_OFD_GETLK, &range) != 0) {
      log(LogLevel::debug, "{}", errno_error("look for a GPU region's clients").what());
      return true;  // Where there are no such locks, no client has mapped the region.
    }
    if (range.l_type == F_UNLCK) return true;
    std::this_thread::sleep_for(200us);
  }
  return false;
}

/// Runs each step every few milliseconds until it returns true, on a thread that ends when none is left.
void repeat_until_done(std::function<bool()> step) {
  struct Steps {
    std::mutex mutex;  // A forked child can't use CUDA, so it never comes here.
    std::list<std::function<bool()>> added;
    bool has_thread = false;
  };
  static auto* const steps = new Steps();
  const std::lock_guard lock(steps->mutex);
  if (!steps->has_thread) {
    start_thread("longarm-gpu", [] {
      for (std::list<std::function<bool()>> own;; std::this_thread::sleep_for(20ms)) {
        own.remove_if([](const auto& each) { return each(); });
        const std::lock_guard again(steps->mutex);
        own.splice(own.end(), steps->added);
        steps->has_thread = !own.empty();
        if (own.empty()) return;
      }
    }).detach();
  }
  steps->has_thread = true;
  steps->added.push_back(std::move(step));
}

}  // namespace

Descriptor share_gpu_memory(ConstBytes memory) {
  const cuda::Driver& driver = cuda::driver();
  Gpu& gpu = Gpu::of(memory.data());
  const Gpu::Current current(gpu);
  GpuShare share{.process = this_process(), .address = cuda_address(memory.data()), .gpu = gpu.uuid()};
  cuda::Address base = 0;
  std::size_t size = 0;
  if (driver.cuMemGetAddressRange(&base, &size, share.address) != cuda::success ||
      share.address + memory.size() > base + size || driver.cuIpcGetMemHandle(&share.handle, base) != cuda::success) {
    return {};
  }
  share.offset = share.address - base;
  Descriptor shared = detail::create_memfd();
  write_all(shared.get(), {&share, sizeof share}, "shared memory");
  check(fcntl(shared.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL),
        "seal shared memory");
  return shared;
}

bool wait_for_gpu_clients(const Descriptor& shared, std::uint64_t region_id, Duration limit) {
  return wait_until_unlocked(shared, region_id, LockFor::copy, limit);
}

bool wait_for_gpu_mappings(const Descriptor& shared, std::uint64_t region_id, Duration limit) {
  return wait_until_unlocked(shared, region_id, LockFor::mapping, limit);
}

ImportedGpuMemory::ImportedGpuMemory(Descriptor shared, std::uint64_t region_id, std::uint64_t size)
    : shared_(std::move(shared)), region_id_(region_id) {
  GpuShare share;
  if (!read_file_at(shared_.get(), 0, {&share, sizeof share})) {
    fail(Errc::no_device, "the server shares GPU memory only with processes of its own user");
  }
  const auto lock = std::make_shared<Descriptor>(take_lock(shared_, region_id, LockFor::mapping));
  Gpu* const gpu = Gpu::with_uuid(share.gpu);
  if (gpu == nullptr) fail(Errc::no_device, "this process can't see the region's GPU; see CUDA_VISIBLE_DEVICES");
  is_own_ = share.process == this_process();
  if (is_own_) {
    bytes_ = settled(on_gpu(reinterpret_cast<void*>(share.address), size));
    return;
  }

  const cuda::Driver& driver = cuda::driver();
  const Gpu::Current current(*gpu);
  constexpr const char* action = "open the region's GPU memory by CUDA IPC";
  cuda::Address opened = 0;
  cuda::check(driver.cuIpcOpenMemHandle(&opened, share.handle, cuda::ipc_lazy_peer_access), action);
  mapping_.reset(gpu, [opened, lock](Gpu* own) {
    own->tear_down("close a GPU region", [&](const cuda::Driver& calls) { return calls.cuIpcCloseMemHandle(opened); });
  });
  cuda::Address base = 0;
  std::size_t length = 0;
  cuda::check(driver.cuMemGetAddressRange(&base, &length, opened), action);
  length -= opened - base;
  if (share.offset > length || size > length - share.offset) {
    fail(Errc::protocol, "the server's GPU memory is smaller than its region");
  }
  bytes_ = gpu->bytes_at(opened + share.offset, size);
}

ImportedGpuMemory::Use ImportedGpuMemory::use(bool writing) const {
  Use held{.mapping{}, .lock = writing || is_own_ ? take_lock(shared_, region_id_, LockFor::copy) : Descriptor()};
  const std::lock_guard lock(mutex_);
  if (!is_own_ && !mapping_)
    fail(Errc::stale, "the region on the GPU was revoked, or its server has stopped; open it again");
  held.mapping = mapping_;
  return held;
}

void ImportedGpuMemory::unmap_when_revoked(const std::shared_ptr<const ImportedGpuMemory>& memory,
                                           std::function<bool()> is_live) {
  if (memory->is_own_) return;
  repeat_until_done([watched = std::weak_ptr(memory), is_live = std::move(is_live)] {
    if (!watched.expired() && is_live()) return false;
    std::shared_ptr<void> mapping;
    if (const auto alive = watched.lock()) {
      const std::lock_guard lock(alive->mutex_);
      mapping.swap(alive->mapping_);
    }
    return true;
  });
}

}  // namespace longarm::memory
