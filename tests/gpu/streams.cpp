// Promise 3 on a GPU: an operation starts after its stream's work, and leaves no copy behind.

#include "gpu/gpu_scene.hpp"

namespace longarm::test {
namespace {

LONGARM_GPU_SCENES(Streams, {Medium::tcp, Medium::local, Medium::rich_card});

TEST_P(Streams, AWriteSendsWhatTheStreamLeaves) {
  const Region region = publish_zeros("data", 5_MiB);
  const RemoteRegion data = connection().open("data");
  for (const bool pinned : {false, true}) {
    const Bytes source = gpu_memory(5_MiB);
    const Buffer pin = pinned ? client().pin(source) : Buffer();
    BusyStream stream(source);
    Operation<void> writing = data.async_write(0, stream.bytes);
    EXPECT_FALSE(writing.wait_for(30ms));
    stream.release();
    writing.wait();
    EXPECT_TRUE(is_filled(region.bytes()));
    fill_pattern(region.bytes());
  }
}

TEST_P(Streams, AReadLandsAfterTheStreamsWork) {
  publish_pattern("data", 5_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes target = gpu_memory(5_MiB);
  {
    BusyStream stream(target);
    Operation<void> reading = data.async_read(0, stream.bytes);
    EXPECT_FALSE(reading.wait_for(30ms));
    stream.release();
    reading.wait();
  }
  EXPECT_TRUE(has_pattern(target));
}

TEST_P(Streams, CallsAnswersAndWrappingWaitToo) {
  const auto release_soon = [](BusyStream& stream) {
    return std::jthread([&stream] {
      std::this_thread::sleep_for(30ms);
      stream.release();
    });
  };
  const Bytes output = gpu_memory(100_KiB);
  {
    BusyStream stream(gpu_memory(100_KiB));
    const std::jthread releasing = release_soon(stream);
    const Reply reply = connection().call("echo", {}, {.input = stream.bytes, .output = output});
    EXPECT_EQ(reply.output.data(), output.data());
    EXPECT_TRUE(reply.output.size() == output.size() && is_filled(output));
  }
  {
    BusyStream stream(gpu_memory(100_KiB));
    server().handle("get", [&](Call call) { call.reply({}, stream.bytes); }, {.blocking = true});
    const std::jthread releasing = release_soon(stream);
    EXPECT_TRUE(is_filled(connection().call("get", {}, {.output = memory(100_KiB, false)}).output));
  }
  BusyStream stream(gpu_memory(100_KiB));
  const std::jthread releasing = release_soon(stream);
  EXPECT_TRUE(is_filled(Region::wrap(stream.bytes, Access::read).bytes()));
}

TEST_P(Streams, ABusyStreamHoldsUpNeitherAnEndNorOtherOperations) {
  publish_pattern("data", 1_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes target = gpu_memory(1_MiB);
  const Bytes other = gpu_memory(1_MiB);
  data.read(0, other);  // The driver may wait for every stream when the first pieces are pinned.
  {
    const BusyStream stream(target);
    Operation<void> cancelled = data.async_read(0, stream.bytes);
    Operation<void> closed = data.async_read(0, stream.bytes);
    Operation<Reply> calling = connection().async_call("echo", {}, {.input = stream.bytes});
    data.read(0, memory(1_MiB, false));
    EXPECT_TRUE(fails(Errc::timed_out, [&] { data.read(0, stream.bytes, {20ms}); }, {"GPU's stream"}));
    cancelled.cancel();
    EXPECT_TRUE(fails(Errc::cancelled, [&] { cancelled.wait(); }));
    connection().close();
    ASSERT_TRUE(closed.done() && calling.done());
    EXPECT_TRUE(fails(Errc::cancelled, [&] { closed.wait(); }));
    EXPECT_FALSE(calling.result().error().may_have_run());
  }
  EXPECT_TRUE(is_filled(target));
}

TEST_P(Streams, NothingTouchesTheMemoryAfterAnEndAtAnyMoment) {
  constexpr std::size_t size = 24_MiB;
  publish_pattern("data", size, Access::read_write);
  const Bytes memory = gpu_memory(size);
  for (int round = 0; round < 18; ++round) {
    const Connection node = client().connect(address());
    const RemoteRegion data = node.open("data");
    {
      Operation<void> moving = round % 2 == 0 ? data.async_read(0, memory) : data.async_write(0, memory);
      if (round >= 6) moving.wait_for(1ms * (round / 6));
      if (round % 3 == 1) data.close();
      if (round % 3 == 2) node.close();
      EXPECT_TRUE(round % 3 == 0 || moving.done());
    }
    ASSERT_FALSE(copies_are_queued());
    fill_pattern(memory, 1 + round);
    run_for(client(), 2ms);
    ASSERT_TRUE(has_pattern(memory, 1 + round));
  }
}

TEST_P(Streams, AnyCallOfTheDriverMayFail) {
  NEED_STAND_IN();
  if (strict) GTEST_SKIP() << "the strict fabric makes the card's own copies with the same driver";
  constexpr std::size_t size = 2_MiB + 4096;
  publish_pattern("host", size, Access::read_write);
  const Region served = publish_on_gpu("gpu", size);
  const Bytes memory = on_gpu(gpu_address(gpu_memory(size)), size);
  const auto work = [&] {
    const Connection node = client().connect(address());
    for (const char* name : {"host", "gpu"}) {
      const RemoteRegion data = node.open(name);
      data.read(0, memory);
      data.write(0, memory);
      data.read_strided(0, {{8, 512}}, memory.first(2048));
    }
    node.call("echo", {}, {.input = memory.first(9000), .output = memory.last(9000)});
  };
  for (const char* function : {"cuCtxPushCurrent", "cuCtxPopCurrent", "cuMemcpyAsync", "cuMemcpy2DAsync",
                               "cuMemGetAddressRange", "cuStreamQuery", "cuStreamSynchronize"}) {
    for (const int skip : {0, 1, 2, 3, 5, 8, 13}) {
      fail_driver(function, skip);
      const std::optional<Error> error = error_of(work);
      const bool failed = fail_driver("");
      EXPECT_TRUE(failed || !error) << function << ": " << error->what();
      ASSERT_TRUE(eventually([] { return !copies_are_queued(); })) << function;
    }
  }
  const RemoteRegion data = connection().open("gpu");
  data.read(0, memory);
  EXPECT_TRUE(has_pattern(memory));

  for (const char* function : {"cuEventCreate", "cuEventRecord", "cuEventQuery"}) {
    const BusyStream stream(memory);
    fail_driver(function);
    EXPECT_TRUE(fails(Errc::system, [&] { data.read(0, stream.bytes); }, {"stream", "CUDA_ERROR_UNKNOWN"}));
  }
}

TEST_P(Streams, AReadThatWaitsForAPieceHasItsOwnTimeout) {
  if (!strict) GTEST_SKIP() << "only the strict fabric can hold a connection still";
  alone();
  publish_zeros("data", 16_MiB);
  const RemoteRegion data = connection().open("data");
  const std::array targets{gpu_memory(16_MiB), gpu_memory(16_MiB), gpu_memory(64)};
  strict->hold();
  std::array ahead{data.async_read(0, targets[0]), data.async_read(0, targets[1])};
  EXPECT_TRUE(fails(Errc::timed_out, [&] { data.read(0, targets[2], {50ms}); }, {"nothing moved"}));
  Operation<void> patient = data.async_read(0, targets[2]);
  strict->release();
  patient.wait();
  for (Operation<void>& read : ahead) read.wait();
}

TEST_P(Streams, PinnedPiecesAreBoundedAndReused) {
  NEED_STAND_IN();
  publish_pattern("data", 128_KiB);
  const RemoteRegion data = connection().open("data");
  const Bytes target = gpu_memory(500 * 128_KiB);
  const auto pinned = driver_function<std::size_t()>("standInPinnedBytes");
  const std::size_t before = pinned();
  for (int round = 0; round < 2; ++round) {
    std::vector<Operation<void>> reads(500);
    for (std::size_t index = 0; index < reads.size(); ++index) {
      reads[index] = data.async_read(0, target.subspan(index * 128_KiB, 128_KiB));
    }
    wait_all(reads);
  }
  EXPECT_LE(pinned() - before, 32_MiB);
  EXPECT_TRUE(has_pattern(target.last(128_KiB)));
}

}  // namespace
}  // namespace longarm::test
