#pragma once
// These tests run on whichever libcuda is loaded: the stand-in, or a real one.

#include <dlfcn.h>

#include <thread>

#include "memory/gpu/gpu.hpp"
#include "support/scene.hpp"

namespace longarm::test {

/// Null if the driver that is loaded lacks it.
template <class Function>
Function* driver_function(const char* name) {
  cuda::driver();
  return reinterpret_cast<Function*>(dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name));
}

inline bool on_stand_in() { return driver_function<void()>("standInFail") != nullptr; }
/// Returns whether the failure that was set before has happened.
inline bool fail_driver(const char* function, int skip = 0) {
  return driver_function<bool(const char*, int)>("standInFail")(function, skip);
}
/// Always false on a real driver, which doesn't tell.
inline bool copies_are_queued() { return on_stand_in() && driver_function<std::size_t()>("standInQueuedWork")() != 0; }

#define NEED_STAND_IN() \
  if (!on_stand_in()) GTEST_SKIP() << "only the stand-in can be made to fail, or be looked into"

/// A stream of the program's whose work is held up until `release`, or for ten seconds. Then it fills some memory.
class BusyStream {
 public:
  static constexpr unsigned char filling = 0x77;

  explicit BusyStream(Bytes memory) : BusyStream(memory, memory::Gpu::of(memory.data())) {}
  BusyStream(Bytes memory, memory::Gpu& gpu) : gpu_(gpu) {
    const memory::Gpu::Current current(gpu_);
    cuda::check(cuda::driver().cuStreamCreateWithPriority(&stream_, cuda::stream_non_blocking, 0), "create a stream");
    const auto hold = [](void* released) {
      eventually([&] { return static_cast<std::atomic<bool>*>(released)->load(); }, 10s);
    };
    const auto launch = driver_function<cuda::Status(cuda::Stream, void (*)(void*), void*)>("cuLaunchHostFunc");
    cuda::check(launch(stream_, hold, &released_), "hold a stream");
    cuda::check(cuda::driver().cuMemsetD8Async(memory::cuda_address(memory.data()), filling, memory.size(), stream_),
                "fill memory");
    bytes = on_gpu(gpu_address(memory), memory.size(), stream_);
  }
  BusyStream(const BusyStream&) = delete;
  BusyStream& operator=(const BusyStream&) = delete;
  ~BusyStream() {
    release();
    gpu_.tear_down("wait", [&](const cuda::Driver& driver) { return driver.cuStreamSynchronize(stream_); });
  }

  void release() { released_ = true; }

  Bytes bytes;  ///< The memory, on this stream.

 private:
  memory::Gpu& gpu_;
  cuda::Stream stream_ = nullptr;
  std::atomic<bool> released_ = false;
};

inline bool is_filled(ConstBytes bytes) {
  return std::ranges::all_of(on_host(bytes), [](std::byte byte) { return byte == std::byte{BusyStream::filling}; });
}

class GpuScene : public Scene {
 protected:
  /// Zeroed, and it lasts as long as the test.
  Bytes gpu_memory(std::size_t size, unsigned gpu = 0) {
    return kept_.emplace_back(Region::create_on_gpu(gpu, size)).bytes();
  }
  Region publish_on_gpu(std::string_view name, std::size_t size) {
    Region region = Region::create_on_gpu(0, size);
    fill_pattern(region.bytes());
    server().publish(name, region);
    return region;
  }

 private:
  std::vector<Region> kept_;
};

#define LONGARM_GPU_SCENES(Suite, ...) \
  using Suite = GpuScene;              \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(media(__VA_ARGS__)), medium_name)

}  // namespace longarm::test
