// The driver's functions, and a few of the stand-in's own.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <thread>
#include <utility>

#include <algorithm>
#include "world.hpp"

using namespace longarm::cuda;

namespace {

/// Holds the lock for one call.
struct Entered {
  explicit Entered(std::string_view symbol) {
    fails = symbol.substr(0, symbol.find('_')) == all.failing && all.calls_before_failure-- == 0;
  }

  World& all = world();
  std::unique_lock<std::mutex> lock{all.mutex};
  bool fails = false;
};

#define ENTER()                 \
  const Entered call(__func__); \
  if (call.fails) return injected_failure

thread_local int capture_mode = 0;

void require_relaxed_capture() {
  require(capture_mode == relaxed_capture, "a wait or a query can't spoil a graph that another thread captures");
}

void copy_now(Address to, Address from, std::size_t size) {
  std::memmove(world().reach(to, size), world().reach(from, size), size);
}

struct Handle {
  pid_t process;
  int fd;
  int gpu;
  std::size_t size;
  Address address;
};

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter): the driver's names and types.
extern "C" {

/// Lets `name` succeed `skip` times, and then fail once. Returns whether the failure that was set before has happened.
bool standInFail(const char* name, int skip) {
  const Entered call("");
  call.all.failing = *name != '\0' ? name : "none";
  return std::exchange(call.all.calls_before_failure, skip) < 0;
}

std::size_t standInQueuedWork() {
  const Entered call("standIn");
  std::size_t count = 0;
  for (const OpaqueStream& stream : call.all.streams) count += stream.work.size();
  return count;
}

std::size_t standInPinnedBytes() {
  const Entered call("standIn");
  std::size_t total = 0;
  for (const auto& [start, size] : call.all.pinned) total += size;
  return total;
}

void standInCapture(bool on) { Entered("standIn").all.blocking_stream_is_captured = on; }

int standInFlushes() { return Entered("standIn").all.flushes; }

bool standInSyncsMemops(Address address) { return Entered("standIn").all.find(address)->second.sync_memops; }

Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  // The first GPU needs the driver's flush, as an A100 does. The second is on a coherent host.
  *value = attribute == flush_options_attribute || (attribute == host_page_tables_attribute && device == 1) ? 1 : 0;
  return success;
}

Status cuFlushGPUDirectRDMAWrites(int /*target*/, int /*scope*/) {
  ENTER();
  World::current();
  ++call.all.flushes;
  return success;
}

Status cuPointerSetAttribute(const void* /*value*/, int attribute, Address address) {
  ENTER();
  call.all.find(address)->second.sync_memops = attribute == sync_memops_attribute;
  return success;
}

Status cuCtxEnablePeerAccess(Context peer, unsigned /*flags*/) {
  Entered(__func__).all.peers.emplace(World::current(), peer->gpu);
  return success;
}

Status cuStreamGetCtx(Stream stream, Context* context) {
  ENTER();
  const bool is_default = reinterpret_cast<std::uintptr_t>(stream) <= per_thread_stream;
  *context = &call.all.contexts.at(is_default ? World::current() : stream->gpu);
  return success;
}

Status cuStreamIsCapturing(Stream stream, int* capturing) {
  ENTER();
  *capturing = 0;
  const bool is_default = reinterpret_cast<std::uintptr_t>(stream) <= per_thread_stream;
  return is_default && call.all.blocking_stream_is_captured ? capture_implicit : success;
}

Status cuInit(unsigned /*flags*/) {
  constexpr Status no_device = 100;
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && *visible == '\0' ? no_device : success;
}

Status cuDriverGetVersion(int* version) {
  *version = 12040;
  return success;
}

Status cuGetErrorName(Status status, const char** name) {
  *name = status == injected_failure ? "CUDA_ERROR_UNKNOWN" : nullptr;
  return *name != nullptr ? success : invalid_value;
}

Status cuDeviceGetCount(int* count) {
  *count = stand_in_gpus;
  return success;
}

Status cuDeviceGet(int* device, int number) {
  *device = number;
  return success;
}

Status cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Stand-in GPU");
  return success;
}

Status cuDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "FFFF:FF:%02X.0", device);
  return success;
}

Status cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  uuid->fill(static_cast<char>('a' + device));
  return success;
}

Status cuDeviceTotalMem_v2(std::size_t* size, int /*device*/) {
  *size = stand_in_memory;
  return success;
}

Status cuDevicePrimaryCtxRetain(Context* context, int device) {
  ENTER();
  *context = &call.all.contexts.at(device);
  return success;
}

Status cuCtxPushCurrent_v2(Context context) {
  ENTER();
  context_stack.push_back(context);
  return success;
}

Status cuCtxPopCurrent_v2(Context* context) {
  require(!context_stack.empty(), "a context that is popped was pushed");
  *context = context_stack.back();
  context_stack.pop_back();
  ENTER();
  return success;
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return success;
}

Status cuPointerGetAttributes(unsigned count, int* attributes, void** values, Address address) {
  ENTER();
  const auto* const found = call.all.find(address);
  for (unsigned index = 0; index < count; ++index) {
    const int type = found != nullptr ? device_memory : 0;
    const int gpu = found != nullptr ? found->second.gpu : -2;
    *static_cast<int*>(values[index]) = attributes[index] == memory_type_attribute ? type : gpu;
  }
  return success;
}

Status cuMemAlloc_v2(Address* address, std::size_t size) {
  ENTER();
  if (size > stand_in_memory) return out_of_memory;
  const int fd = memfd_create("stand-in", MFD_CLOEXEC);
  require(fd >= 0 && ftruncate(fd, static_cast<off_t>(size)) == 0, "the host has room for the stand-in's memory");
  *address = call.all.map({size, World::current(), fd});
  std::memset(call.all.reach(*address, 1), 0xcd, std::min<std::size_t>(size, 4096));
  return success;
}

Status cuMemFree_v2(Address address) {
  const Entered call(__func__);
  call.all.unmap(address);
  return call.fails ? injected_failure : success;
}

Status cuMemGetAddressRange_v2(Address* start, std::size_t* size, Address address) {
  ENTER();
  World::current();
  const auto* const found = call.all.find(address);
  if (found == nullptr) return invalid_value;
  *start = found->first;
  *size = found->second.size;
  return success;
}

Status cuMemHostRegister_v2(void* start, std::size_t size, unsigned flags) {
  ENTER();
  World::current();
  require((flags & host_portable) != 0, "pinned memory is for every GPU");
  call.all.pinned[reinterpret_cast<Address>(start)] = size;
  return success;
}

Status cuMemsetD8Async(Address address, unsigned char value, std::size_t size, Stream stream) {
  ENTER();
  call.all.queue(stream, [=] { std::memset(world().reach(address, size), value, size); });
  return success;
}

Status cuMemcpyAsync(Address to, Address from, std::size_t size, Stream stream) {
  ENTER();
  if (const auto *target = call.all.find(to), *source = call.all.find(from); target != nullptr && source != nullptr) {
    const std::pair gpus(target->second.gpu, source->second.gpu);
    require(gpus.first == gpus.second || call.all.peers.contains(gpus), "a copy between GPUs has peer access");
  }
  call.all.queue(stream, [=] { copy_now(to, from, size); });
  return success;
}

Status cuMemcpy2DAsync_v2(const Copy2D* given, Stream stream) {
  ENTER();
  const Copy2D copy = *given;
  for (const Copy2D::Side& side : {copy.from, copy.to}) {
    require(side.memory_type == unified_memory && side.pitch >= copy.width, "rows don't overlap");
    call.all.reach(side.device, (copy.height - 1) * side.pitch + copy.width);
  }
  // Within a GPU, the driver may refuse a pitch that it didn't choose.
  const bool within_gpu = call.all.find(copy.from.device) != nullptr && call.all.find(copy.to.device) != nullptr;
  if (within_gpu && (copy.from.pitch | copy.to.pitch) % 4 != 0) return invalid_value;
  call.all.queue(stream, [copy] {
    for (std::size_t row = 0; row < copy.height; ++row) {
      copy_now(copy.to.device + row * copy.to.pitch, copy.from.device + row * copy.from.pitch, copy.width);
    }
  });
  return success;
}

Status cuLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
  ENTER();
  call.all.queue(
      stream, [=] { function(argument); }, true);
  return success;
}

Status cuStreamCreateWithPriority(Stream* stream, unsigned /*flags*/, int /*priority*/) {
  ENTER();
  *stream = &call.all.streams.emplace_back();
  (*stream)->gpu = World::current();
  return success;
}

Status cuStreamQuery(Stream given) {
  require_relaxed_capture();
  ENTER();
  OpaqueStream& stream = call.all.stream(given);
  return stream.advance(stream.queued(), false) ? success : not_ready;
}

// After a real failure nothing more runs, so here too a failed wait leaves nothing queued.
Status cuStreamSynchronize(Stream given) {
  require_relaxed_capture();
  Entered call(__func__);
  OpaqueStream& stream = call.all.stream(given);
  for (const std::uint64_t count = stream.queued(); !stream.advance(count, true); call.lock.lock()) {
    call.lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return call.fails ? injected_failure : success;
}

Status cuCtxSynchronize() {
  std::vector<Stream> streams;
  for (const Entered call("standIn"); OpaqueStream & stream : call.all.streams) {
    if (stream.gpu == World::current()) streams.push_back(&stream);
  }
  const bool all_done =
      std::ranges::all_of(streams, [](Stream stream) { return cuStreamSynchronize(stream) == success; });
  return all_done ? success : injected_failure;
}

Status cuEventCreate(Event* event, unsigned /*flags*/) {
  ENTER();
  *event = std::make_unique<OpaqueEvent>(OpaqueEvent{.gpu = World::current()}).release();
  return success;
}

Status cuEventRecord(Event event, Stream given) {
  ENTER();
  OpaqueStream& stream = call.all.stream(given);
  require(event->gpu == stream.gpu, "an event is of its stream's context");
  *event = {&stream, stream.queued(), stream.gpu};
  return success;
}

Status cuEventQuery(Event event) {
  require_relaxed_capture();
  ENTER();
  return event->stream == nullptr || event->stream->advance(event->count, false) ? success : not_ready;
}

Status cuEventDestroy_v2(Event event) {
  delete event;
  ENTER();
  return success;
}

Status cuIpcGetMemHandle(IpcHandle* handle, Address address) {
  ENTER();
  const auto* const found = call.all.find(address);
  if (found == nullptr || !found->second.handle.empty()) return invalid_value;
  const Handle named{getpid(), found->second.fd, found->second.gpu, found->second.size, found->first};
  *handle = {};
  std::memcpy(handle->data(), &named, sizeof named);
  return success;
}

Status cuIpcOpenMemHandle_v2(Address* address, IpcHandle handle, unsigned /*flags*/) {
  ENTER();
  Handle named{};
  std::memcpy(&named, handle.data(), sizeof named);
  if (named.process == getpid() || named.gpu != World::current()) return invalid_value;
  const std::string path = "/proc/" + std::to_string(named.process) + "/fd/" + std::to_string(named.fd);
  const std::string identity = path + std::to_string(named.address);
  for (auto& [start, allocation] : call.all.allocations) {
    if (allocation.handle != identity) continue;
    ++allocation.opens;
    *address = start;
    return success;
  }
  const int fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (fd < 0) return invalid_value;
  *address = call.all.map({.size = named.size, .gpu = named.gpu, .fd = fd, .handle = identity, .opens = 1});
  return success;
}

Status cuIpcCloseMemHandle(Address address) {
  const Entered call(__func__);
  if (--call.all.allocations.at(address).opens == 0) call.all.unmap(address);
  return call.fails ? injected_failure : success;
}

Status cuMemGetHandleForAddressRange(void* /*handle*/, Address /*address*/, std::size_t /*size*/, int /*type*/,
                                     unsigned long long /*flags*/) {
  return not_supported;
}
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
#pragma GCC visibility pop
