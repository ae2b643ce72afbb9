// What CUDA's and the cards' documents ask for before bytes may be taken to have landed.

#include <longarm/store.hpp>
#include "gpu/gpu_scene.hpp"

namespace longarm::test {
namespace {

LONGARM_GPU_SCENES(GpuOrdering, {Medium::rich_card});

TEST_P(GpuOrdering, AWriteToAGpuRegionIsThereWhenItEnds) {
  const Region region = Region::create_on_gpu(0, 4_KiB);
  server().publish("gpu", region);
  const std::vector<std::byte> ones(64, std::byte{1});
  connection().open("gpu").write(0, ones);
  EXPECT_EQ(on_host(region.bytes().first(64)), ones);
}

TEST_P(GpuOrdering, WhatACardHasReadIntoAGpuIsFlushedOrElseIsStaged) {
  NEED_STAND_IN();
  const Region region = publish_pattern("host", 1_MiB);
  const RemoteRegion remote = connection().open("host");
  const auto flushes = driver_function<int()>("standInFlushes");
  for (const unsigned gpu : {0U, 1U}) {  // The driver's flush does nothing on the second GPU's kind of host.
    const Buffer pinned = client().pin(gpu_memory(1_MiB, gpu));
    const int before = flushes();
    remote.read(0, pinned);
    EXPECT_EQ(flushes() - before, gpu == 0 ? 1 : 0);
    EXPECT_EQ(on_host(pinned.bytes()), on_host(region.bytes()));
  }
}

TEST_P(GpuOrdering, BlockingCopiesIntoServedMemoryAreMadeSynchronous) {
  NEED_STAND_IN();
  const Region region = publish_on_gpu("gpu", 4_KiB);
  EXPECT_TRUE(driver_function<bool(cuda::Address)>("standInSyncsMemops")(memory::cuda_address(region.bytes().data())));
}

TEST_P(GpuOrdering, TheDefaultStreamIsLeftAloneWhileABlockingOneIsCaptured) {
  NEED_STAND_IN();
  publish_pattern("host", 4_KiB);
  const RemoteRegion remote = connection().open("host");
  const Bytes memory = gpu_memory(4_KiB);
  const auto capture = driver_function<void(bool)>("standInCapture");
  capture(true);
  Operation<void> read = remote.async_read(0, memory);
  EXPECT_FALSE(read.wait_for(20ms));
  capture(false);
  read.wait();
}

TEST_P(GpuOrdering, TheStreamMayBeOfAnotherGpuThanTheMemory) {
  NEED_STAND_IN();
  const Region region = publish_zeros("host", 4_KiB);
  BusyStream busy(gpu_memory(4_KiB, 0), memory::Gpu::numbered(1));
  Operation<void> write = connection().open("host").async_write(0, busy.bytes);
  EXPECT_FALSE(write.wait_for(20ms));
  busy.release();
  write.wait();
  EXPECT_TRUE(is_filled(region.bytes()));
}

TEST_P(GpuOrdering, ABusyStreamGetsNoServerOfAStoreLeftOut) {
  const StoreHost host(server(), "kv", 1_MiB);
  const Store store(client(), address() + "/kv", {.server_timeout = 200ms});
  BusyStream busy(gpu_memory(4_KiB));
  Operation<void> put = store.async_put("key", busy.bytes);
  put.wait_for(600ms);
  EXPECT_EQ(store.servers().at(0).problem, "");
  busy.release();
}

// In a child, since the table of streams stays full.
using GpuStreamsDeathTest = testing::Test;

TEST_F(GpuStreamsDeathTest, AProcessMayNameAnyNumberOfStreams) {
  NEED_STAND_IN();
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use_many = [] {
    const Region region = Region::create_on_gpu(0, 4_KiB);
    for (std::uintptr_t stream = 1; stream <= 17'000; ++stream) {
      static_cast<void>(on_gpu(gpu_address(region.bytes()), 1, reinterpret_cast<void*>(stream << 8U)));
    }
    BusyStream busy(region.bytes());
    busy.release();
    std::_Exit(is_filled(busy.bytes) ? 0 : 1);
  };
  EXPECT_EXIT(use_many(), testing::ExitedWithCode(0), "");
}

TEST_P(GpuOrdering, TheCardCanBeKeptFromTheGpu) {
  setenv("LONGARM_GPU_DIRECT", "Off", 1);
  publish_on_gpu("gpu", 4_KiB);
  const std::string way = server().status().devices.front().gpu_way;
  unsetenv("LONGARM_GPU_DIRECT");
  EXPECT_NE(way.find("LONGARM_GPU_DIRECT is off"), std::string::npos) << way;
}

}  // namespace
}  // namespace longarm::test
