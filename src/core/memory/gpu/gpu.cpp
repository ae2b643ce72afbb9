#include "memory/gpu/gpu.hpp"

#include <atomic>
#include <deque>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace longarm {
namespace memory {
namespace {

constexpr unsigned address_bits = 48;
constexpr std::uint64_t address_mask = (std::uint64_t{1} << address_bits) - 1;
constexpr std::uint64_t gpu_bit = std::uint64_t{1} << 63U;
constexpr std::size_t most_places = 1U << 14U;

struct Place {
  Gpu* gpu = nullptr;
  std::optional<cuda::Stream> stream;
};

/// A place is written once, before any pointer names it, so reading one takes no lock.
struct Places {
  Places() {
    int count = 0;
    cuda::check(cuda::driver().cuDeviceGetCount(&count), "count the GPUs");
    if (count <= 0) fail(Errc::no_device, "the CUDA driver has no GPU; see nvidia-smi and CUDA_VISIBLE_DEVICES");
    for (int number = 0; number < count; ++number) all.at(number).gpu = &gpus.emplace_back(number);
    for (Gpu& gpu : gpus) {
      number_of(gpu, nullptr);
      number_of(gpu, every_stream());
    }
  }

  std::size_t number_of(Gpu& gpu, cuda::Stream stream) {
    const std::lock_guard lock(mutex);
    if (const auto known = numbers.find({&gpu, stream}); known != numbers.end()) return known->second;
    const std::size_t number = gpus.size() + numbers.size();
    // A number is never used again, since the program may still have pointers that carry it.
    if (number == most_places) return numbers.at({&gpu, every_stream()});
    all.at(number) = {&gpu, stream};
    return numbers[{&gpu, stream}] = number;
  }

  std::deque<Gpu> gpus;
  std::array<Place, most_places> all;
  std::mutex mutex;
  std::map<std::pair<Gpu*, cuda::Stream>, std::size_t> numbers;
};

Places& places() {
  static std::atomic<Places*> kept = nullptr;  // Never destroyed: threads may use it while the process exits.
  cuda::driver();
  Places* known = kept.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Places>();
  return kept.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

const Place& place_of(const void* pointer) {
  const Place& place = places().all.at((reinterpret_cast<std::uintptr_t>(pointer) >> address_bits) % most_places);
  if (place.gpu == nullptr) fail(Errc::invalid_argument, "{} is neither host memory nor from on_gpu", pointer);
  return place;
}

Bytes bytes_in_place(std::size_t place, cuda::Address address, std::size_t size) {
  if (address > address_mask || size > address_mask - address) {
    fail(Errc::not_supported, "{} bytes of GPU memory at {:#x} go past the {}-bit addresses that can be used", size,
         address, address_bits);
  }
  return {reinterpret_cast<void*>(gpu_bit | place << address_bits | address), size};
}

/// Nothing unless the byte is device memory.
std::optional<int> gpu_number_at(cuda::Address address) {
  std::array attributes{cuda::memory_type_attribute, cuda::device_ordinal_attribute};
  int type = 0;
  int number = -1;
  std::array<void*, 2> values{&type, &number};
  cuda::check(cuda::driver().cuPointerGetAttributes(2, attributes.data(), values.data(), address),
              "look up GPU memory");
  return type == cuda::device_memory ? std::optional(number) : std::nullopt;
}

}  // namespace

Gpu::Current::Current(cuda::Context context) {
  cuda::check(cuda::driver().cuCtxPushCurrent(context), "use a GPU's context");
}

Gpu::Current::~Current() {
  cuda::Context popped = nullptr;
  cuda::check_teardown(cuda::driver().cuCtxPopCurrent(&popped), "leave a GPU's context");
}

Gpu& Gpu::numbered(unsigned number) {
  std::deque<Gpu>& all = places().gpus;
  if (number < all.size()) return all[number];
  fail(Errc::no_device, "there is no GPU {}: this process has {}, counted from 0; see CUDA_VISIBLE_DEVICES", number,
       all.size());
}

Gpu* Gpu::with_uuid(const cuda::Uuid& uuid) {
  for (Gpu& gpu : places().gpus) {
    if (gpu.uuid_ == uuid) return &gpu;
  }
  return nullptr;
}

Gpu& Gpu::of(const void* pointer) { return *place_of(pointer).gpu; }

Gpu::Gpu(unsigned number) {
  const cuda::Driver& driver = cuda::driver();
  constexpr const char* action = "describe a GPU";
  std::array<char, 256> name{};
  std::size_t memory = 0;
  int version = 0;
  cuda::check(driver.cuDeviceGet(&device_, static_cast<int>(number)), action);
  cuda::check(driver.cuDeviceGetName(name.data(), name.size() - 1, device_), action);
  std::array<char, 32> bus_id{};
  cuda::check(driver.cuDeviceGetPCIBusId(bus_id.data(), bus_id.size() - 1, device_), action);
  place_ = DevicePlace::of_pci(bus_id.data());
  cuda::check(driver.cuDeviceGetUuid(&uuid_, device_), action);
  cuda::check(driver.cuDeviceTotalMem(&memory, device_), action);
  cuda::check(driver.cuDriverGetVersion(&version), action);
  info_ = {number, name.data(), memory, fmt::format("{}.{}", version / 1000, version % 1000 / 10)};

  const auto attribute = [&](int which) {
    int value = 0;
    cuda::check(driver.cuDeviceGetAttribute(&value, which, device_), action);
    return value;
  };
  // On a coherent host such as Grace, a card's data and its completion take different paths, and the driver's flush
  // does nothing.
  if (attribute(cuda::host_page_tables_attribute) != 0) return;
  if ((attribute(cuda::flush_options_attribute) & cuda::flush_from_host) != 0) {
    card_writes_ = CardWrites::need_flush;
  } else if (attribute(cuda::writes_ordering_attribute) != 0) {
    card_writes_ = CardWrites::ordered;
  }
}

Bytes Gpu::bytes_at(cuda::Address address, std::size_t size) const { return bytes_in_place(number(), address, size); }

cuda::Context Gpu::context() {
  const std::lock_guard lock(mutex_);
  if (context_ == nullptr) {
    cuda::Context made = nullptr;
    cuda::check(cuda::driver().cuDevicePrimaryCtxRetain(&made, device_), "open a GPU");
    context_ = made;
  }
  return context_;
}

// Streams share a few hardware queues, so more of them would gain nothing. A high priority keeps them off the queues of
// the program's ordinary streams as far as the driver can.
cuda::Stream Gpu::next_stream() {
  const Current current(*this);
  const std::lock_guard lock(mutex_);
  cuda::Stream& stream = streams_.at(streams_given_++ % streams_.size());
  if (stream == nullptr) {
    cuda::Stream made = nullptr;
    cuda::check(cuda::driver().cuStreamCreateWithPriority(&made, cuda::stream_non_blocking, cuda::highest_priority),
                "create a GPU stream");
    stream = made;
  }
  return stream;
}

void Gpu::reach(Gpu& other) {
  const Current current(*this);
  const cuda::Context theirs = other.context();
  const std::lock_guard lock(mutex_);
  if (&other == this || !reached_.insert(&other).second) return;
  const cuda::Status status = cuda::driver().cuCtxEnablePeerAccess(theirs, 0);
  if (status != cuda::success)
    log(LogLevel::debug, "GPU {} got no new access to GPU {}: CUDA error {}", number(), other.number(), status);
}

void Gpu::flush_card_writes() {
  if (card_writes_ != CardWrites::need_flush) return;
  const Current current(*this);
  cuda::check(cuda::driver().cuFlushGPUDirectRDMAWrites(cuda::flush_current_context, cuda::flush_to_all_devices),
              "flush a card's writes to a GPU");
}

std::shared_ptr<std::byte> Gpu::allocate(std::size_t size) {
  const cuda::Driver& driver = cuda::driver();
  const Current current(*this);
  cuda::Address address = 0;
  const cuda::Status status = driver.cuMemAlloc(&address, std::max<std::size_t>(size, 1));
  if (status == cuda::out_of_memory) {
    fail(Errc::device_limit, "GPU {} hasn't {} free, of its {}; ask for less, or free some", number(),
         format_size(size), format_size(info_.memory));
  }
  cuda::check(status, "allocate GPU memory");
  const std::shared_ptr<void> owner(nullptr, [this, address](void*) {
    tear_down("free GPU memory", [&](const cuda::Driver& calls) { return calls.cuMemFree(address); });
  });
  const cuda::Stream stream = next_stream();
  const cuda::Status cleared = driver.cuMemsetD8Async(address, 0, size, stream);
  const cuda::Status waited = driver.cuStreamSynchronize(stream);
  cuda::check(cleared != cuda::success ? cleared : waited, "clear GPU memory");
  return {owner, bytes_at(address, size).data()};
}

void Gpu::tear_down(const char* action, const std::function<cuda::Status(const cuda::Driver&)>& call) noexcept {
  if (cuda::inherited()) return;
  const cuda::Driver& driver = cuda::driver();
  const RelaxedCapture relaxed;
  cuda::Context entered = context();
  const cuda::Status pushed = driver.cuCtxPushCurrent(entered);
  cuda::check_teardown(call(driver), action);  // Many calls find the context by themselves.
  cuda::check_teardown(pushed != cuda::success ? pushed : driver.cuCtxPopCurrent(&entered), action);
}

cuda::Address cuda_address(const void* pointer) {
  const auto bits = reinterpret_cast<std::uintptr_t>(pointer);
  return is_on_gpu(pointer) ? bits & address_mask : bits;
}

std::optional<cuda::Stream> stream_of(const void* pointer) {
  return is_on_gpu(pointer) ? place_of(pointer).stream : std::nullopt;
}

void synchronise_blocking_copies(ConstBytes bytes) {
  const Gpu::Current current(Gpu::of(bytes.data()));
  const unsigned enabled = 1;
  // Memory of the virtual memory interface has no such attribute.
  const cuda::Status status =
      cuda::driver().cuPointerSetAttribute(&enabled, cuda::sync_memops_attribute, cuda_address(bytes.data()));
  if (status != cuda::success)
    log(LogLevel::debug, "blocking copies into GPU memory may return early: CUDA error {}", status);
}

Bytes on_default_stream(ConstBytes bytes) {
  const std::size_t place = places().number_of(Gpu::of(bytes.data()), nullptr);
  return bytes_in_place(place, cuda_address(bytes.data()), bytes.size());
}

Bytes settled(ConstBytes bytes) {
  if (!is_on_gpu(bytes)) return {const_cast<std::byte*>(bytes.data()), bytes.size()};
  return Gpu::of(bytes.data()).bytes_at(cuda_address(bytes.data()), bytes.size());
}

}  // namespace memory

Bytes on_gpu(void* address, std::size_t size, void* stream) {
  memory::Places& places = memory::places();
  if (size == 0) return {};
  const cuda::Address start = memory::cuda_address(address);
  const std::optional<int> number = memory::gpu_number_at(start);
  if (!number || start + size < start || memory::gpu_number_at(start + size - 1) != number) {
    fail(Errc::invalid_argument, "{} bytes at {:#x} are not the memory of one GPU; host memory needs no on_gpu", size,
         start);
  }
  memory::Gpu& gpu = memory::Gpu::numbered(static_cast<unsigned>(*number));
  return memory::bytes_in_place(places.number_of(gpu, static_cast<cuda::Stream>(stream)), start, size);
}

void* gpu_address(ConstBytes bytes) { return reinterpret_cast<void*>(memory::cuda_address(bytes.data())); }

unsigned gpu_number(ConstBytes bytes) {
  if (!is_on_gpu(bytes)) fail(Errc::invalid_argument, "these bytes are host memory, and on no GPU");
  return memory::Gpu::of(bytes.data()).number();
}

std::vector<GpuInfo> gpus() {
  std::vector<GpuInfo> all;
  for (const memory::Gpu& gpu : memory::places().gpus) all.push_back(gpu.info());
  return all;
}

}  // namespace longarm
