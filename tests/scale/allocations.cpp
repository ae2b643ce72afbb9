// The hot path allocates nothing, on the client or on the server.

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdlib>

#include "support/scene.hpp"

namespace {
std::atomic<std::uint64_t> allocations_made = 0;

/// The thread that accepts clients is left out: it looks for new devices and addresses every second.
void count_allocation() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  if (std::string_view(name.data()) != "longarm-accept") allocations_made.fetch_add(1, std::memory_order_relaxed);
}
}  // namespace

// Out of line, or the compiler takes `free` for a mismatch with `new`.
[[gnu::noinline]] void* operator new(std::size_t size) {
  count_allocation();
  if (void* memory = std::malloc(std::max<std::size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(std::size_t size, std::align_val_t alignment) {
  count_allocation();
  const auto unit = static_cast<std::size_t>(alignment);
  if (void* memory = std::aligned_alloc(unit, (size / unit + 1) * unit)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace longarm::test {
namespace {

// The strict fabric allocates for its own checks.
LONGARM_SCENES(Allocations, media({Medium::tcp, Medium::local}));

/// Pools grow until they have met their peak, so a round that allocates is followed by another. Each is longer than
/// all before it together, so that a container which doubles for ever allocates in every one.
std::uint64_t allocations_after(int warm_up, const std::function<void()>& operation) {
  for (int count = 0; count < warm_up; ++count) operation();
  std::uint64_t made = 1;
  for (int repeats = 3 * warm_up; repeats <= 27 * warm_up && made > 0; repeats *= 3) {
    const std::uint64_t before = allocations_made;
    for (int count = 0; count < repeats; ++count) operation();
    made = allocations_made - before;
  }
  return made;
}

std::uint64_t steady_allocations(const std::function<void()>& operation) { return allocations_after(100, operation); }

TEST_P(Allocations, AreCountedWhereThereAreSome) {
  publish_zeros("region", 4_KiB);
  EXPECT_GE(allocations_after(1, [&] { std::ignore = connection().list(); }), 27U);

  std::vector<int> doubling;
  EXPECT_GT(steady_allocations([&] { doubling.push_back(0); }), 0U);
  struct alignas(256) Aligned {};
  std::unique_ptr<Aligned> rare;
  int calls = 0;
  const auto now_and_then = [&] {
    if (++calls % 256 == 0) rare = std::make_unique<Aligned>();
  };
  EXPECT_GT(steady_allocations(now_and_then), 0U);
}

TEST_P(Allocations, NoneForTransfersAndAtomics) {
  publish_zeros("region", 1_MiB);
  const RemoteRegion region = connection().open("region");
  const Bytes bytes = memory(64_KiB, true);
  std::vector<Extent> extents;
  extents.reserve(16);
  for (std::size_t index = 0; index < 16; ++index) extents.push_back({128 * index, bytes.subspan(64 * index, 64)});

  for (const Bytes part : {Bytes(bytes.first(64)), bytes}) {
    EXPECT_EQ(steady_allocations([&] { region.read(0, part); }), 0U);
    EXPECT_EQ(steady_allocations([&] { region.write(0, part); }), 0U);
    EXPECT_EQ(steady_allocations([&] { region.async_read(0, part).wait(); }), 0U);
  }
  EXPECT_EQ(steady_allocations([&] { region.read_many(extents); }), 0U);
  EXPECT_EQ(steady_allocations([&] { region.write_many(extents); }), 0U);
  const std::vector<Stride> rows{{4, 64_KiB}, {16, 2_KiB}};
  EXPECT_EQ(steady_allocations([&] { region.read_strided(0, rows, bytes); }), 0U);
  EXPECT_EQ(steady_allocations([&] { region.fetch_add(0, 1); }), 0U);
  EXPECT_EQ(steady_allocations([&] {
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
  EXPECT_EQ(allocations_after(1, read_and_linger), 0U);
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
    EXPECT_EQ(steady_allocations([&] { connection().call(method, method, payloads); }), 0U) << size;
  }
}

}  // namespace
}  // namespace longarm::test
