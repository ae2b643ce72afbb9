// The memory behind calls' payloads.

#include <thread>

#include <longarm/longarm.hpp>
#include "server/calls/buffer_pool.hpp"
#include "support/checks.hpp"

namespace longarm::test {
namespace {

std::shared_ptr<detail::BufferPool> new_pool() {
  return std::make_shared<detail::BufferPool>(1_GiB, std::make_shared<detail::Reclaimer>());
}

TEST(Buffers, ThoseBesideAKeptOneStayCountedAndAreUsedAgain) {
  const auto pool = new_pool();
  std::vector<Buffer> kept;
  for (int round = 0; round < 8; ++round) {
    std::vector<Buffer> passing(16);
    for (Buffer& buffer : passing) buffer = pool->allocate(4_KiB);
    kept.push_back(passing.front());
    passing.clear();
    pool->sweep(true);
    EXPECT_EQ(pool->bytes(), 128_KiB);
  }
  kept.clear();
  pool->sweep(true);
  EXPECT_EQ(pool->bytes(), 0U);
}

TEST(Buffers, ThoseThatAServerAllocatesHoldNothingOfEarlierOnes) {
  Server server({.listen = {"127.0.0.1:0"}, .threads = 1});
  for (const std::size_t size : {100_KiB, 100_KiB, 4_KiB, 4_KiB}) {
    const Buffer buffer = server.allocate(size);
    EXPECT_TRUE(is_zero(buffer));
    fill_pattern(buffer);
  }
}

TEST(Buffers, SizesThatAreNoLongerAskedForMakeWayForNewOnes) {
  const auto pool = new_pool();
  for (const std::size_t size : {16_MiB, 20_MiB, 24_MiB, 28_MiB}) {
    pool->allocate(size);
    std::this_thread::sleep_for(260ms);
  }
  EXPECT_EQ(pool->bytes(), 24_MiB + 28_MiB);
}

}  // namespace
}  // namespace longarm::test
