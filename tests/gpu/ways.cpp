// Which way GPU memory takes, and what is said about it.

#include <gmock/gmock.h>

#include <longarm/longarm.h>

#include <future>

#include "base/internal.hpp"
#include "gpu/gpu_scene.hpp"
#include "memory/gpu/gpu_sharing.hpp"
#include "memory/region_memory.hpp"

namespace longarm::test {
namespace {

using testing::HasSubstr;

TEST(GpuMemory, WhatIsNotDeviceMemoryIsRefused) {
  std::array<char, 64> host{};
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { std::ignore = on_gpu(host.data(), host.size()); }, {"host memory"}));
  const Region region = Region::create_on_gpu(0, 4096);
  EXPECT_TRUE(is_on_gpu(region.bytes()) && is_zero(region.bytes()));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { std::ignore = on_gpu(gpu_address(region.bytes()), 1024_GiB); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { copy_bytes(host, region.bytes()); }, {"sizes"}));
  EXPECT_TRUE(fails(Errc::no_device, [] { Region::create_on_gpu(99, 1); }, {"no GPU 99"}));
  EXPECT_TRUE(fails(Errc::device_limit, [] { Region::create_on_gpu(0, 4096_GiB); }, {"GPU 0"}));
}

TEST(GpuMemory, IsMarkedFromC) {
  const Region region = Region::create_on_gpu(0, 64);
  fill_pattern(region.bytes());
  void* marked = nullptr;
  ASSERT_EQ(longarm_on_gpu(gpu_address(region.bytes()), 64, nullptr, &marked), LONGARM_OK);
  EXPECT_TRUE(is_on_gpu(marked) && has_pattern({static_cast<char*>(marked) + 9, 55}, 9));
  EXPECT_EQ(longarm_on_gpu(static_cast<void*>(&marked), 8, nullptr, &marked), LONGARM_INVALID_ARGUMENT);
}

TEST(GpuMemory, ARevokeWaitsForALocalWriteThatHasBegun) {
  const Region region = Region::create_on_gpu(0, 64);
  Server server({.listen = {"127.0.0.1:0"}});
  server.publish("data", region);
  const memory::ImportedGpuMemory imported(Descriptor(dup(detail::Internal::memory(region)->descriptor.get())),
                                           server.status().regions.at(0).id, region.size());
  memory::ImportedGpuMemory::Use writing = imported.use(true);
  std::future<bool> revoking = std::async(std::launch::async, [&] { return server.revoke("data"); });
  EXPECT_EQ(revoking.wait_for(50ms), std::future_status::timeout);
  writing = {};
  EXPECT_TRUE(revoking.get());
}

TEST(GpuMemory, HasTheSameDigestAsHostMemory) {
  const Region on_device = Region::create_on_gpu(0, 9_MiB + 1, Access::read);
  const Region on_cpu = Region::create(on_device.size(), Access::read);
  for (const Region& region : {on_device, on_cpu}) {
    fill_pattern(region.bytes());
    region.set_digest();
  }
  EXPECT_EQ(on_device.digest(), on_cpu.digest());
}

LONGARM_GPU_SCENES(Ways, {Medium::tcp, Medium::local, Medium::rich_card});

TEST_P(Ways, OneListMayMixTheHostAndEveryGpu) {
  publish_pattern("host", 3_MiB);
  publish_on_gpu("gpu", 3_MiB);
  for (const char* name : {"host", "gpu"}) {
    std::vector<Bytes> spaces{memory(3_MiB, false)};
    for (const GpuInfo& gpu : gpus()) spaces.push_back(gpu_memory(3_MiB, gpu.number));
    std::vector<Extent> extents;
    extents.reserve(90);
    for (std::size_t i = 0; i < 90; ++i) {
      extents.push_back({i * 30'000, spaces[i / 2 % spaces.size()].subspan(i * 32_KiB, i * i * 3)});
    }
    connection().open(name).read_many(extents);
    for (const Extent& extent : extents) ASSERT_TRUE(has_pattern(extent.bytes, extent.offset)) << name;
  }
}

TEST_P(Ways, RowsMayLieAtAnyDistance) {
  publish_on_gpu("gpu", 64_KiB);
  const Bytes rows = gpu_memory(100 * 33);
  connection().open("gpu").read_strided(5, {{100, 401}}, rows);
  for (std::size_t row = 0; row < 100; ++row) ASSERT_TRUE(has_pattern(rows.subspan(row * 33, 33), 5 + row * 401));
}

TEST_P(Ways, WhatCannotBeDoneOnAGpuIsAnError) {
  const Region region = publish_on_gpu("data", 64);
  const RemoteRegion data = connection().open("data");
  EXPECT_TRUE(data.info().on_gpu && connection().list().at(0).on_gpu);
  EXPECT_TRUE(fails(Errc::not_supported, [&] { data.fetch_add(0, 1); }, {"GPU", "atomics"}));
  EXPECT_TRUE(fails(Errc::not_supported, [&] { std::ignore = data.view(); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { connection().call("echo", region.bytes()); }, {"args"}));
  server().handle("result", [&](Call call) { call.reply(region.bytes()); });
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("result"); }, {"host memory"}));
}

TEST_P(Ways, ARevokedRegionIsLeftAlone) {
  const Region region = publish_on_gpu("data", 8_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes zeros = gpu_memory(8_MiB);
  Operation<void> writing = data.async_write(0, zeros);
  writing.wait_for(1ms);
  server().revoke("data");
  fill_pattern(region.bytes(), 5);
  std::ignore = writing.result();
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { data.write(0, zeros); }));
  EXPECT_TRUE(has_pattern(region.bytes(), 5));
}

LONGARM_GPU_SCENES(CardWithGpuDirect, {Medium::rich_card});

TEST_P(CardWithGpuDirect, MovesPinnedMemoryWithNoPiece) {
  if (!strict) GTEST_SKIP() << "the software devices reach no GPU";
  alone();
  publish_on_gpu("data", 16_MiB);
  const RemoteRegion data = connection().open("data");
  EXPECT_THAT(server().status().devices.at(0).gpu_way, HasSubstr("the card itself"));
  EXPECT_THAT(connection().info().gpu_way, HasSubstr("no GPU memory has been pinned"));
  const Buffer pinned = client().pin(gpu_memory(16_MiB));
  data.read(0, memory(1, false));  // The READ that follows a write lands in the host's staging memory.
  const std::uint64_t registered = total(client().status().devices, &DeviceStatus::registrations_made);
  data.read(0, pinned);
  data.write(1, pinned.slice(1, 8));  // Short enough to be sent inline, which takes the CPU.
  EXPECT_TRUE(has_pattern(pinned));
  EXPECT_EQ(total(client().status().devices, &DeviceStatus::registrations_made), registered);
  EXPECT_THAT(connection().info().gpu_way, HasSubstr("the card itself"));
}

LONGARM_GPU_SCENES(CardWithoutGpuDirect, {Medium::poor_card});

TEST_P(CardWithoutGpuDirect, MovesPinnedMemoryInPieces) {
  publish_pattern("data", 3_MiB);
  const RemoteRegion data = connection().open("data");
  const Buffer pinned = client().pin(gpu_memory(3_MiB));
  data.read(0, pinned);
  EXPECT_TRUE(has_pattern(pinned));
  EXPECT_THAT(connection().info().gpu_way, testing::AllOf(HasSubstr("pinned host pieces"), HasSubstr("can't reach")));
}

TEST_P(CardWithoutGpuDirect, ANamedTransportNeverFallsBack) {
  publish_on_gpu("data", 64);
  EXPECT_TRUE(fails(Errc::not_supported, [&] { std::ignore = connection().open("data"); }, {"can't reach", "tcp"}));
}

TEST_P(CardWithoutGpuDirect, ServesByTcpAndSaysWhy) {
  NEED_STAND_IN();
  server_options.transport = client_options.transport = Transport::automatic;
  fail_driver("cuIpcGetMemHandle");  // As with expandable segments.
  const Region region = publish_on_gpu("f/data", 3_MiB);
  ASSERT_EQ(connection().info().transport, Transport::rdma);
  if (connection().info().device.starts_with("siw")) {
    EXPECT_TRUE(fails(Errc::not_supported, [&] { std::ignore = connection().open("f/data"); }, {"start the server"}));
    return;  // Soft-iWARP has the TCP port.
  }
  const RemoteRegion data = connection().open_folder("f").open("data");
  EXPECT_EQ(data.transport(), Transport::tcp);
  EXPECT_THAT(data.fallback_reason(), testing::AllOf(HasSubstr("expandable_segments"), HasSubstr("can't reach")));
  const Bytes into = memory(3_MiB, false);
  data.read(0, into);
  EXPECT_TRUE(has_pattern(into));
  std::ignore = connection().open("f/data");
  EXPECT_EQ(server().status().counters.connections_accepted, 2U);

  restart_server();
  server().publish("again", region);
  const RemoteRegion again = connection().open("again");
  again.read(0, into);
  connection().close();
  for (const RemoteRegion& each : {data, again}) EXPECT_TRUE(fails(Errc::closed, [&] { each.read(0, into); }));
}

LONGARM_GPU_SCENES(Checksums, {Medium::tcp});

TEST_P(Checksums, CoverGpuMemory) {
  server_options.network.crc = client_options.network.crc = true;
  const Region region = publish_on_gpu("data", 3_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes space = memory(3_MiB - 1, false);
  data.read(1, space);
  data.write(0, space);
  EXPECT_TRUE(has_pattern(region.bytes().first(space.size()), 1));
}

}  // namespace
}  // namespace longarm::test
