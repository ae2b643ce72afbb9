#include "memory/gpu/gpu_sharing.hpp"

#include <fcntl.h>

#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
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

flock byte_of(std::uint64_t region_id, short type) {
  flock range{};
  range.l_type = type;
  range.l_start = static_cast<off_t>(region_id >> 2U);
  range.l_len = 1;
  return range;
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
  for (const TimePoint deadline = deadline_after(Clock::now(), limit); Clock::now() < deadline;) {
    flock range = byte_of(region_id, F_WRLCK);
    if (fcntl(shared.get(), F_OFD_GETLK, &range) != 0) {
      log(LogLevel::debug, "{}", errno_error("look for a GPU region's clients").what());
      return true;  // Where there are no such locks, no client has mapped the region.
    }
    if (range.l_type == F_UNLCK) return true;
    std::this_thread::sleep_for(200us);
  }
  return false;
}

ImportedGpuMemory::ImportedGpuMemory(Descriptor shared, std::uint64_t region_id, std::uint64_t size)
    : shared_(std::move(shared)), region_id_(region_id) {
  GpuShare share;
  if (!read_file_at(shared_.get(), 0, {&share, sizeof share})) {
    fail(Errc::no_device, "the server shares GPU memory only with processes of its own user");
  }
  static_cast<void>(lock(true));  // Fails now if it would later.
  Gpu* const gpu = Gpu::with_uuid(share.gpu);
  if (gpu == nullptr) fail(Errc::no_device, "this process can't see the region's GPU; see CUDA_VISIBLE_DEVICES");
  if (share.process == this_process()) {
    bytes_ = settled(on_gpu(reinterpret_cast<void*>(share.address), size));
    return;
  }

  const cuda::Driver& driver = cuda::driver();
  const Gpu::Current current(*gpu);
  constexpr const char* action = "open the region's GPU memory by CUDA IPC";
  cuda::Address opened = 0;
  cuda::check(driver.cuIpcOpenMemHandle(&opened, share.handle, cuda::ipc_lazy_peer_access), action);
  mapping_.reset(gpu, [opened](Gpu* own) {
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

Descriptor ImportedGpuMemory::lock(bool writing) const {
  if (!writing && mapping_) return {};
  // A lock belongs to an open file, and the one that came is the server's, so each copy opens its own.
  const std::string path = fmt::format("/proc/self/fd/{}", shared_.get());
  constexpr const char* action = "lock a GPU region";
  Descriptor own = Descriptor::make([&] { return check(::open(path.c_str(), O_RDONLY | O_CLOEXEC), action); });
  flock range = byte_of(region_id_, F_RDLCK);
  check(fcntl(own.get(), F_OFD_SETLK, &range), action);
  return own;
}

}  // namespace longarm::memory
