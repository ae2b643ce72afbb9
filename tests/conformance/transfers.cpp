#include <cstring>
#include <random>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Transfers, media());

// Either side of the likely limits: inline data, a page, an iWARP frame, and the poor card's largest message.
constexpr std::array<std::size_t, 18> transfer_lengths{
    0, 1, 3, 8, 64, 65, 188, 189, 257, 1025, 4095, 4096, 4097, 64'769, 65'536, 100'000, 100'001, 1_MiB + 3};

TEST_P(Transfers, AReadOfAnyLengthFillsExactlyItsBuffer) {
  publish_pattern("data", 2_MiB);
  const RemoteRegion data = connection().open("data");
  EXPECT_EQ(data.transport(), client_options.transport);
  for (const bool pinned : {true, false}) {
    const Bytes space = memory(2_MiB, pinned);
    for (const std::size_t length : transfer_lengths) {
      const std::uint64_t offset = length % 2 == 0 ? 2_MiB - length : 11;
      const Bytes into = space.subspan(5, length);
      data.read(offset, into);
      ASSERT_TRUE(has_pattern(into, offset)) << "pinned: " << pinned;
      clear(into);
      ASSERT_TRUE(is_zero(space.first(length + 64)));
    }
  }
}

TEST_P(Transfers, AWriteOfAnyLengthIsInTheServersMemoryWhenItReturns) {
  const Region region = publish_zeros("data", 2_MiB);
  const RemoteRegion data = connection().open("data");
  for (const bool pinned : {true, false}) {
    const Bytes source = memory(2_MiB, pinned);
    fill_pattern(source);
    for (const std::size_t length : transfer_lengths) {
      const Bytes target = region.bytes().subspan(77, length);
      data.write(77, source.subspan(3, length));
      ASSERT_TRUE(has_pattern(target, 3)) << "pinned: " << pinned;
      clear(target);
      ASSERT_TRUE(is_zero(region.bytes().first(length + 200)));
    }
  }
}

TEST_P(Transfers, PlainMemoryMayBeLargerThanThePoolThatItGoesThrough) {
  const std::size_t size = (GetParam() == Medium::device ? 9_MiB : 24_MiB) + 1;
  const Region region = publish_zeros("data", size);
  const RemoteRegion data = connection().open("data");
  const Region plain = Region::create(size);
  fill_pattern(plain.bytes());
  data.write(0, plain.bytes());
  ASSERT_TRUE(has_pattern(region.bytes()));
  clear(plain.bytes());
  data.read(0, plain.bytes());
  EXPECT_TRUE(has_pattern(plain.bytes()));
}

TEST_P(Transfers, ConstantMemoryCanBeWrittenFrom) {
  static constexpr std::array<char, 5000> constant{'a', 'b', 'c'};
  const Region region = publish_pattern("data", 8_KiB, Access::read_write);
  connection().open("data").write(0, constant);
  EXPECT_EQ(std::memcmp(on_host(region.bytes()).data(), constant.data(), constant.size()), 0);
}

TEST_P(Transfers, ARangePastTheEndFailsAndChangesNothing) {
  const Region region = publish_zeros("data", 5000);
  const RemoteRegion data = connection().open("data");
  auto bytes = pattern(16);
  for (const std::uint64_t offset : {std::uint64_t{4985}, std::uint64_t{5001}, 4_GiB, UINT64_MAX - 7}) {
    EXPECT_TRUE(fails(Errc::out_of_range, [&] { data.read(offset, bytes); }, {"data"}));
    EXPECT_TRUE(fails(Errc::out_of_range, [&] { data.write(offset, bytes); }));
    EXPECT_EQ(data.async_read(offset, bytes).result().error().errc(), Errc::out_of_range);
  }
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { data.read(5001, Bytes()); }));
  EXPECT_TRUE(has_pattern(bytes));
  EXPECT_TRUE(is_zero(region.bytes()));
  data.read(4984, bytes);
  EXPECT_TRUE(is_zero(bytes));
}

TEST_P(Transfers, AReadOnlyRegionRefusesWritesButNotItsOwner) {
  const Region region = publish_pattern("data", 64);
  const RemoteRegion data = connection().open("data");
  std::array<char, 8> bytes{};
  const std::array extents{Extent{0, bytes}};
  EXPECT_TRUE(fails(Errc::access_denied, [&] { data.write(0, bytes); }, {"data", "read-only"}));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { data.write_many(extents); }));
  EXPECT_TRUE(has_pattern(region.bytes()));
  fill_pattern(region.bytes(), 500);
  data.read(0, bytes);
  EXPECT_TRUE(has_pattern(bytes, 500));
}

TEST_P(Transfers, AnEmptyRegionOpensAndHasNoByte) {
  publish_zeros("empty", 0);
  const RemoteRegion empty = connection().open("empty");
  EXPECT_EQ(empty.size(), 0U);
  empty.read(0, Bytes());
  empty.write(0, ConstBytes());
  empty.read_many({});
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { empty.write(0, "x"); }));
}

TEST_P(Transfers, ScatteredExtentsOfPinnedAndPlainMemoryMoveAsOneOperation) {
  publish_pattern("source", 1_MiB);
  const Region target = publish_zeros("target", 1_MiB);
  const std::array spaces{memory(1_MiB, true), memory(1_MiB, false)};
  std::vector<Extent> extents;
  extents.reserve(400);
  for (std::size_t i = 0; i < 400; ++i) {
    extents.push_back({i * 263 % 400 * 2048, spaces.at(i / 3 % 2).subspan(i * 2048, i * 37 % 700)});
  }
  extents.push_back({820'000, spaces[1].subspan(820'000, 200'000)});

  connection().open("source").read_many(extents);
  for (const Extent& extent : extents) ASSERT_TRUE(has_pattern(extent.bytes, extent.offset));
  connection().open("target").write_many(extents);
  for (const Extent& extent : extents) {
    const Bytes written = target.bytes().subspan(extent.offset, extent.bytes.size());
    ASSERT_TRUE(has_pattern(written, extent.offset));
    clear(written);
  }
  EXPECT_TRUE(is_zero(target.bytes()));
}

TEST_P(Transfers, OnlyExtentsThatAdjoinOnBothSidesMerge) {
  alone();
  publish_pattern("data", 64_KiB);
  const RemoteRegion data = connection().open("data");
  const Bytes space = memory(64_KiB, true);
  const auto read = [&](std::size_t remote_step, std::size_t local_step) {
    std::vector<Extent> extents(100);
    for (std::size_t i = 0; i < 100; ++i) extents[i] = {i * remote_step, space.subspan(i * local_step, 64)};
    clear(space);
    data.read_many(extents);
    for (const Extent& extent : extents) ASSERT_TRUE(has_pattern(extent.bytes, extent.offset));
  };
  read(64, 64);
  if (strict) {
    EXPECT_EQ(strict->transfers(), 1U);
  }
  read(64, 128);
  read(128, 64);
}

TEST_P(Transfers, OneBadExtentFailsTheListBeforeAnyIsWritten) {
  const Region region = publish_zeros("data", 4096);
  const RemoteRegion data = connection().open("data");
  const std::array<ConstExtent, 3> extents{{{0, "first"}, {100, "second"}, {4094, "third"}}};
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { data.write_many(extents); }));
  data.write(4000, ConstBytes(std::array<char, 1>{}));
  EXPECT_TRUE(is_zero(region.bytes()));
  data.write_many(std::span(extents).first(2));
  EXPECT_EQ(ConstBytes(on_host(region.bytes().subspan(100, 6))).text(), "second");
}

TEST_P(Transfers, TheListOfExtentsNeedNotOutliveTheCall) {
  publish_pattern("data", 128_KiB);
  const Bytes space = memory(64_KiB, true);
  std::vector<Extent> extents(512);
  for (std::size_t i = 0; i < 512; ++i) extents[i] = {i * 256, space.subspan(i * 128, 128)};
  auto reading = connection().open("data").async_read_many(extents);
  std::fill(extents.begin(), extents.end(), Extent{});
  reading.wait();
  for (std::size_t i = 0; i < 512; ++i) ASSERT_TRUE(has_pattern(space.subspan(i * 128, 128), i * 256));
}

TEST_P(Transfers, AStridedReadPacksASliceOfATensor) {
  publish_pattern("tensor", 10 * 20 * 300);
  const RemoteRegion tensor = connection().open("tensor");
  const std::uint64_t corner = 2 * 6000 + 3 * 300 + 40;
  for (const bool pinned : {true, false}) {
    const Bytes slice = memory(8 * 17 * 50, pinned);
    tensor.read_strided(corner, {{8, 6000}, {17, 300}}, slice);
    for (std::size_t run = 0; run < 8 * 17; ++run) {
      ASSERT_TRUE(has_pattern(slice.subspan(run * 50, 50), corner + run / 17 * 6000 + run % 17 * 300));
    }
    tensor.read_strided(9, {}, slice);
    EXPECT_TRUE(has_pattern(slice, 9));
    tensor.read_strided(1, {{2, 0}, {4, 850}}, slice);
    EXPECT_TRUE(has_pattern(slice.first(3400), 1));
    EXPECT_TRUE(has_pattern(slice.last(3400), 1));
  }
}

TEST_P(Transfers, AStridedReadMayHaveManyDimensions) {
  publish_pattern("tensor", 4096);
  const Bytes slice = memory(64, false);
  connection().open("tensor").read_strided(0, {{2, 2048}, {2, 512}, {2, 128}, {2, 32}, {2, 8}}, slice);
  for (std::size_t run = 0; run < 32; ++run) {
    std::uint64_t offset = 0;
    for (unsigned bit = 0; bit < 5; ++bit) offset += (run >> bit & 1U) * (8U << (2 * bit));
    ASSERT_TRUE(has_pattern(slice.subspan(run * 2, 2), offset));
  }
}

TEST_P(Transfers, AStridedReadOfAnImpossibleShapeIsRefused) {
  publish_pattern("tensor", 1000);
  const RemoteRegion tensor = connection().open("tensor");
  const Bytes into = memory(30, false);
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { tensor.read_strided(0, {{4, 100}}, into); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { tensor.read_strided(0, {{0, 100}}, into); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { tensor.read_strided(0, {{(1ULL << 63U) + 1, 0}, {2, 0}}, into); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { tensor.read_strided(1, {{3, 495}}, into); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { tensor.read_strided(0, {{3, 1ULL << 63U}}, into); }));
  EXPECT_TRUE(is_zero(into));
  tensor.read_strided(0, {{0, 100}}, Bytes());
  tensor.read_strided(0, {{3, 495}}, into);
  EXPECT_TRUE(has_pattern(into.last(10), 990));
}

TEST_P(Transfers, TransfersCrossThePiecesThatDeviceLimitsMake) {
  server_options.limits = {.max_mr_size = 64_KiB, .max_msg_sz = 20'000};
  client_options.limits = {.max_mr_size = 48_KiB, .max_msg_sz = 5000};
  const std::size_t size = 300'001;
  const std::uint64_t before = used(server().status().devices, &DeviceStatus::registrations);
  const Region region = publish_zeros("data", size);
  const RemoteRegion data = connection().open("data");
  EXPECT_GE(used(server().status().devices, &DeviceStatus::registrations), before + 5);
  for (const bool pinned : {true, false}) {
    const Bytes bytes = memory(size, pinned).subspan(9);
    fill_pattern(bytes, pinned ? 1 : 2);
    data.write(9, bytes);
    ASSERT_TRUE(has_pattern(region.bytes().subspan(9), pinned ? 1 : 2));
    fill_pattern(region.bytes());
    data.read(9, bytes);
    ASSERT_TRUE(has_pattern(bytes, 9));
    data.read(64_KiB - 1, bytes.first(2));
    ASSERT_TRUE(has_pattern(bytes.first(2), 64_KiB - 1));
  }
}

TEST_P(Transfers, LoneTransfersHopAmongKeysOnBothSides) {
  constexpr std::size_t size = 64_KiB;
  server_options.limits = {.max_mr_size = 8_KiB};
  client_options.limits = {.max_mr_size = 12_KiB};
  publish_pattern("source", size);
  const Region copy = publish_zeros("copy", size);
  const RemoteRegion from = connection().open("source");
  const RemoteRegion to = connection().open("copy");
  const std::array buffers{memory(size, true), memory(size, true), memory(size, false)};
  std::mt19937_64 random(1);
  for (int round = 0; round < 300; ++round) {
    const std::size_t length = 1 + random() % 3000;
    const std::size_t offset = random() % (size - length + 1);
    const Bytes bytes = buffers.at(random() % buffers.size()).subspan(random() % (size - length + 1), length);
    round % 2 == 0 ? from.read(offset, bytes) : from.async_read(offset, bytes).wait();
    ASSERT_TRUE(has_pattern(bytes, offset)) << round;
    round % 3 == 0 ? to.write(offset, bytes) : to.async_write(offset, bytes).wait();
    ASSERT_TRUE(has_pattern(copy.bytes().subspan(offset, length), offset)) << round;
  }
}

TEST_P(Transfers, OperationsPastTheDepthsWaitAndAllSucceed) {
  client_options.limits.max_qp_rd_atom = 2;
  client_options.queue_depth = 8;
  publish_pattern("source", 64_KiB);
  const Region target = publish_zeros("target", 64_KiB);
  const RemoteRegion from = connection().open("source");
  const RemoteRegion to = connection().open("target");
  const auto written = pattern(64_KiB);
  const std::array spaces{memory(64_KiB, true), memory(64_KiB, false)};
  std::vector<Operation<void>> operations;
  for (std::size_t i = 0; i < 256; ++i) {
    operations.push_back(from.async_read(i * 256, spaces.at(i % 2).subspan(i * 256, 256)));
    operations.push_back(to.async_write(i * 256, std::span(written).subspan(i * 256, 256)));
  }
  wait_all(operations);
  EXPECT_TRUE(has_pattern(target.bytes()));
  for (std::size_t i = 0; i < 256; ++i) ASSERT_TRUE(has_pattern(spaces.at(i % 2).subspan(i * 256, 256), i * 256));
}

TEST_P(Transfers, ManyConnectionsShareASmallCompletionQueue) {
  alone();
  client_options.limits.max_cqe = 64;
  publish_pattern("data", 64_KiB);
  std::vector<RemoteRegion> regions;
  regions.reserve(6);
  for (int i = 0; i < 6; ++i) regions.push_back(client().connect(address()).open("data"));
  const Bytes space = memory(64_KiB, true);
  std::vector<Operation<void>> reads(256);
  for (std::size_t i = 0; i < 256; ++i) reads[i] = regions[i % 6].async_read(i * 256, space.subspan(i * 256, 256));
  wait_all(reads);
  EXPECT_TRUE(has_pattern(space));
}

TEST_P(Transfers, NothingIsRegisteredPerTransfer) {
  alone();
  publish_zeros("data", 64_KiB);
  const RemoteRegion data = connection().open("data");
  const Bytes pinned = memory(64_KiB, true);
  const auto transfer = [&] {
    for (const Bytes bytes : {pinned, memory(64_KiB, false)}) {
      data.write(0, bytes);
      data.read(0, bytes);
    }
    return total(client().status().devices, &DeviceStatus::registrations_made);
  };
  const std::uint64_t warm = transfer();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(transfer(), warm);
}

TEST_P(Transfers, TheProgramsOwnMemoryCanBePinnedAndLetGo) {
  alone();
  publish_pattern("data", 64_KiB);
  const RemoteRegion data = connection().open("data");
  const Bytes own = memory(30'000, false);
  data.read(0, own);  // The pool for plain memory comes into being.
  const std::uint64_t before = total(client().status().devices, &DeviceStatus::registered_bytes);
  {
    const Buffer middle = client().pin(own.subspan(10'000, 10'000));
    const Buffer inner = client().pin(own.subspan(11'000, 10));
    EXPECT_EQ(inner.data(), own.data() + 11'000);
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)client().pin(own.subspan(15'000)); }));
    data.read(1, middle);
    EXPECT_TRUE(has_pattern(middle, 1));
    data.read(2, own.subspan(15'000));
    EXPECT_TRUE(has_pattern(own.subspan(15'000), 2));
    data.read(3, own);
    EXPECT_TRUE(has_pattern(own, 3));
  }
  data.read(4, own.subspan(10'000, 10'000));
  EXPECT_TRUE(has_pattern(own.subspan(10'000, 10'000), 4));
  EXPECT_EQ(total(client().status().devices, &DeviceStatus::registered_bytes), before);
}

TEST_P(Transfers, AnOperationKeepsItsBufferAlive) {
  alone();
  const Region region = publish_zeros("data", 1_MiB);
  const RemoteRegion data = connection().open("data");
  Buffer buffer = client().allocate(1_MiB);
  fill_pattern(buffer);
  auto writing = data.async_write(0, buffer);
  buffer = {};
  writing.wait();
  EXPECT_TRUE(has_pattern(region.bytes()));
}

TEST_P(Transfers, BuffersAreZeroedAlignedAndSliceable) {
  Buffer buffer = client().allocate(5000);
  EXPECT_TRUE(is_zero(buffer));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 4096, 0U);
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { (void)buffer.slice(4000, 1001); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { (void)buffer.slice(2, SIZE_MAX); }));
  fill_pattern(buffer);
  const Buffer slice = buffer.slice(4000, 1000);
  buffer = {};
  EXPECT_TRUE(has_pattern(slice, 4000));
  EXPECT_TRUE(client().allocate(0).empty());
  EXPECT_TRUE(fails(Errc::host_limit, [&] { (void)client().allocate(1ULL << 60U); }));
}

TEST_P(Transfers, AStridedWriteSpreadsPackedBytesOverASlice) {
  // More runs than are planned at once, and more bytes than a `local` call copies itself.
  constexpr std::uint64_t rows = 600;
  constexpr std::uint64_t row = 512;
  constexpr std::uint64_t run = 256;
  const Region served = publish_zeros("r", rows * row);
  const RemoteRegion region = connection().open("r");
  const std::vector<Stride> slice{{rows, row}, {4, run / 4}};
  region.async_write_strided(8, slice, pattern(rows * run)).wait();
  for (std::uint64_t index = 0; index < rows; ++index) {
    const ConstBytes line = served.bytes().subspan(index * row, row);
    ASSERT_TRUE(is_zero(line.first(8)) && has_pattern(line.subspan(8, run), index * run) &&
                is_zero(line.subspan(8 + run)));
  }
  const Bytes back = memory(rows * run, true);
  region.read_strided(8, slice, back);
  EXPECT_TRUE(has_pattern(back));

  publish_pattern("fixed", 8);
  EXPECT_TRUE(fails(Errc::access_denied, [&] { connection().open("fixed").write_strided(0, {{2, 4}}, "ab"); }));
}

TEST_P(Transfers, ALargeReadRunsBehindItsCallAndLetsASmallOnePass) {
  only_host_memory();
  alone();
  publish_zeros("r", 48_MiB);
  const RemoteRegion region = connection().open("r");
  const Bytes into = memory(region.size(), false);
  Operation<void> large = region.async_read(0, into);
  std::array<std::byte, 64> small{};
  region.read(0, small);
  EXPECT_FALSE(large.done());
  large.cancel(10s);
  (void)large.result();
  std::ranges::fill(into.last(1_MiB), std::byte{1});
  connection().call("echo");
  EXPECT_EQ(std::ranges::count(into.last(1_MiB), std::byte{1}), 1_MiB);
}

}  // namespace
}  // namespace longarm::test
