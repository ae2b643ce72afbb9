// The hot path allocates nothing, on the client or on the server.

#include <atomic>
#include <cstdlib>

#include "support/scene.hpp"

namespace {
std::atomic<std::uint64_t> allocations_made = 0;
}

// Out of line, or the compiler takes `free` for a mismatch with `new`.
[[gnu::noinline]] void* operator new(std::size_t size) {
  allocations_made.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace longarm::test {
namespace {

// The strict fabric allocates for its own checks.
LONGARM_SCENES(Allocations, media({Medium::tcp, Medium::local}));

/// The least of a few rounds, because pools grow until they have met their peak.
std::uint64_t allocations_in(int repeats, const std::function<void()>& operation) {
  std::uint64_t least = UINT64_MAX;
  for (int round = 0; round < 5 && least > 0; ++round) {
    const std::uint64_t before = allocations_made;
    for (int count = 0; count < repeats; ++count) operation();
    least = std::min(least, allocations_made - before);
  }
  return least;
}

std::uint64_t allocations_in_100(const std::function<void()>& operation) { return allocations_in(100, operation); }

TEST_P(Allocations, AreCountedWhereThereAreSome) {
  publish_zeros("region", 4_KiB);
  EXPECT_GE(allocations_in_100([&] { std::ignore = connection().list(); }), 100U);
}

TEST_P(Allocations, NoneForTransfersAndAtomics) {
  publish_zeros("region", 1_MiB);
  const RemoteRegion region = connection().open("region");
  const Bytes bytes = memory(64_KiB, true);
  std::vector<Extent> extents;
  for (std::size_t index = 0; index < 16; ++index) extents.push_back({128 * index, bytes.subspan(64 * index, 64)});

  for (const Bytes part : {Bytes(bytes.first(64)), bytes}) {
    EXPECT_EQ(allocations_in_100([&] { region.read(0, part); }), 0U);
    EXPECT_EQ(allocations_in_100([&] { region.write(0, part); }), 0U);
    EXPECT_EQ(allocations_in_100([&] { region.async_read(0, part).wait(); }), 0U);
  }
  EXPECT_EQ(allocations_in_100([&] { region.read_many(extents); }), 0U);
  EXPECT_EQ(allocations_in_100([&] { region.write_many(extents); }), 0U);
  const std::vector<Stride> rows{{4, 64_KiB}, {16, 2_KiB}};
  EXPECT_EQ(allocations_in_100([&] { region.read_strided(0, rows, bytes); }), 0U);
  EXPECT_EQ(allocations_in_100([&] { region.fetch_add(0, 1); }), 0U);
  EXPECT_EQ(allocations_in_100([&] {
              bool done = false;
              region.async_write(0, bytes).on_done([&](const Result<void>& result) { done = result.ok(); });
              client().wait();
              ASSERT_TRUE(done);
            }),
            0U);
}

TEST_P(Allocations, NoneForWatchingDeadlines) {
  if (is_local()) GTEST_SKIP() << "a local read has no deadline to watch";
  publish_zeros("region", 4_KiB);
  const RemoteRegion region = connection().open("region");
  const Bytes bytes = memory(64, true);
  Operation<Reply> running = connection().async_call("park");
  Call call = parked.take(client());

  // The client looks over all its operations 16 times in a transfer's timeout.
  const auto read_and_linger = [&] {
    region.async_read(0, bytes, {.timeout = 4s}).wait();
    client().wait(300ms);
  };
  EXPECT_EQ(allocations_in(1, read_and_linger), 0U);
  call.reply();
  running.wait();
}

TEST_P(Allocations, NoneForCallsThatAreAnsweredAtOnce) {
  const std::string method = "a name too long to be kept inside a string";
  server().handle(method, [](Call call) { call.reply("ok", call.input().bytes()); });
  const Bytes input = memory(64_KiB, true);
  const Bytes output = memory(64_KiB, true);
  const bool lends_by_windows = [&] {
    connection().call(method, {}, {.input = input, .output = output});
    return used(client().status().devices, &DeviceStatus::windows) > 0;
  }();

  for (const std::size_t size : {std::size_t{64}, lends_by_windows ? input.size() : std::size_t{0}}) {
    const CallOptions payloads{.input = input.first(size), .output = output.first(size)};
    EXPECT_EQ(allocations_in_100([&] { connection().call(method, method, payloads); }), 0U) << size;
  }
}

}  // namespace
}  // namespace longarm::test
