// Regions past 32 bits, and lists of very many extents.

#include "base/host.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Sizes, media({Medium::tcp, Medium::local, Medium::rich_card}));

TEST_P(Sizes, AFiveGiBRegionIsReadAndWrittenAcrossEachGiBMark) {
  if (available_memory() < 6_GiB) GTEST_SKIP() << "a region of 5 GiB is refused on a host with this little memory";
  constexpr std::size_t length = 300'001;
  const Region region = publish_zeros("huge", 5_GiB);
  const RemoteRegion huge = connection().open("huge");
  ASSERT_EQ(huge.size(), 5_GiB);
  const auto near = [](std::uint64_t mark) {
    return std::clamp<std::uint64_t>(mark, length / 2, 5_GiB - length / 2 - 1) - length / 2;
  };
  for (const bool pinned : {true, false}) {
    const Bytes bytes = memory(length, pinned);
    const std::uint64_t shift = pinned ? 0 : 1;
    for (std::uint64_t mark = 0; mark <= 5_GiB; mark += 1_GiB) {
      fill_pattern(bytes, near(mark) + shift);
      huge.write(near(mark), bytes);
    }
    for (std::uint64_t mark = 0; mark <= 5_GiB; mark += 1_GiB) {
      ASSERT_TRUE(has_pattern(region.bytes().subspan(near(mark), length), near(mark) + shift)) << mark;
      huge.read(near(mark), bytes);
      ASSERT_TRUE(has_pattern(bytes, near(mark) + shift)) << mark;
    }
  }
  EXPECT_EQ(huge.fetch_add(4_GiB + 1_MiB, 7), 0U);
  EXPECT_EQ(region.bytes()[4_GiB + 1_MiB], std::byte{7});
  EXPECT_TRUE(is_zero(region.bytes().subspan(1_MiB, 8)));
}

TEST_P(Sizes, ARegionMayHaveMoreKeysThanFitAMessage) {
  server_options.limits.max_mr_size = page_size();
  const std::size_t size = 700 * page_size() + 1;
  publish_pattern("data", size);
  const Bytes into = memory(size, true);
  connection().open("data").read(0, into);
  EXPECT_TRUE(has_pattern(into));
}

TEST_P(Sizes, AHundredThousandScatteredExtentsAreOneOperation) {
  constexpr std::size_t count = 100'000;
  publish_pattern("data", count * 16);
  const Bytes into = memory(count * 16, false);
  std::vector<Extent> extents(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t offset = i * 7919 % count * 16;
    extents[i] = {offset, into.subspan(offset, 16)};
  }
  connection().open("data").read_many(extents);
  EXPECT_TRUE(has_pattern(into));
}

}  // namespace
}  // namespace longarm::test
