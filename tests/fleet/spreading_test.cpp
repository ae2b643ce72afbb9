#include <set>

#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

class Spreading : public Fleet {
 protected:
  /// Serves a region that has the digest of `contents` but holds only `mark`, so that a read shows who served it.
  Server& serve_marked(const std::string& contents, char mark) {
    const Region region = loaded(contents);
    std::memset(region.bytes().data(), mark, region.size());
    return serve({{"data", region}});
  }

  static std::string marks_in(const Replicas& replicas) {
    const std::string bytes = read_whole(replicas);
    std::set<char> marks;
    for (std::size_t at = 0; at < bytes.size(); at += 4_KiB) marks.insert(bytes[at]);
    return {marks.begin(), marks.end()};
  }

  /// Reads until each of `count` servers has taken the reader on.
  static void warm_up(const Client& reader, const Replicas& replicas, std::ptrdiff_t count) {
    ASSERT_TRUE(eventually([&] {
      read_whole(replicas);
      return std::ranges::count(reader.status().connections, true, &ConnectionInfo::connected) == count;
    }));
    for (int round = 0; round < 3; ++round) read_whole(replicas);
  }

  const std::string data_ = noise(6_MiB + 123, 1);
};

using SpreadingFaults = Spreading;

TEST_F(Spreading, OneReadUsesAllReplicasAndThoseThatJoinLater) {
  serve_marked(data_, 'a');
  serve_marked(data_, 'b');
  const Replicas replicas(client(), "@origin/data");
  EXPECT_EQ(replicas.transport(), Transport::tcp);
  EXPECT_TRUE(eventually([&] { return marks_in(replicas) == "ab"; }));
  serve_marked(data_, 'c');
  EXPECT_TRUE(eventually([&] { return marks_in(replicas) == "abc"; }));
}

TEST_F(Spreading, OtherContentsAreNeverMixedIn) {
  const std::string other = noise(data_.size(), 2);
  serve({{"data", loaded(data_)}});
  const Replicas replicas(client(), "@origin/data");
  const Server& rival = serve({{"data", loaded(other)}});
  serve({{"elsewhere", loaded(data_)}});
  EXPECT_TRUE(eventually([&] {
    EXPECT_TRUE(read_whole(replicas) == data_);
    return rival.status().counters.connections_accepted > 0 && rival.status().clients.empty();
  })) << "the rival is tried, and left";
}

TEST_F(Spreading, ARegionWithNoDigestIsReadFromOneServer) {
  for (const char mark : {'a', 'b'}) {
    const Region region = Region::create(2_MiB);
    std::memset(region.bytes().data(), mark, region.size());
    serve({{"data", region}});
  }
  const Replicas replicas(client(), "@origin/data");
  const std::string first = marks_in(replicas);
  ASSERT_EQ(first.size(), 1U);
  for (int round = 0; round < 10; ++round) EXPECT_EQ(marks_in(replicas), first);
  (first == "a" ? servers_.front() : servers_.back()).stop();
  EXPECT_THROW(read_whole(replicas), Error);
}

TEST_F(Spreading, AnyRangeIsRightAndOnePastTheEndIsRefused) {
  serve({{"data", loaded(data_)}});
  serve({{"data", loaded(data_)}});
  const Replicas replicas(client(), "@origin/data");
  const RegionInfo& region = replicas.regions().at(0);
  for (const std::size_t length : {0_KiB, 1_KiB + 1, 256_KiB - 1, 256_KiB, 256_KiB + 1, 3_MiB}) {
    for (const std::size_t offset : {std::size_t{0}, std::size_t{77}, data_.size() - length}) {
      std::string bytes(length, '\0');
      replicas.read(region, offset, bytes);
      EXPECT_TRUE(bytes == data_.substr(offset, length)) << length << " at " << offset;
    }
  }
  std::string two(2, '\0');
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { replicas.read(region, data_.size() - 1, two); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { replicas.read(region, ~std::uint64_t{0}, two); }));
}

TEST_F(Spreading, ANameIsARegionOrElseAFolder) {
  Server& server = serve({{"w/a", loaded("A")}, {"w/b/c", loaded("C")}, {"wx", loaded("X")}});
  for (const std::string& location : {std::string("@origin/w"), "longarm://" + server.addresses()[0] + "/w/"}) {
    const Replicas folder(client(), location);
    ASSERT_EQ(folder.regions().size(), 2U);
    EXPECT_EQ(read_whole(folder, 1) + read_whole(folder, 0), "CA");
  }
  server.publish("w", loaded("W"));
  EXPECT_EQ(read_whole(Replicas(client(), "@origin/w")), "W");
  EXPECT_EQ(Replicas(client(), "@origin/w/").regions().size(), 2U);
  EXPECT_TRUE(fails(Errc::not_found, [&] { Replicas(client(), "@origin/wx/"); }, {"has 'w', 'w/', 'wx'"}));
}

TEST_F(Spreading, AFileThatIsReplacedIsStillReadAndOneThatIsRevokedIsNot) {
  Server& server = serve({{"w/a", loaded("A")}, {"w/b", loaded("B")}, {"w/c", loaded("C")}});
  const Replicas folder(client(), server.addresses()[0] + "/w/");
  server.publish("w/b", loaded("b"));
  EXPECT_EQ(read_whole(folder, 1) + read_whole(folder, 0), "BA");
  server.revoke("w/c");
  server.publish("w/c", loaded("c"));
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { read_whole(folder, 2); }));
}

TEST_F(Spreading, ARegionIsFoundOnWhicheverReplicaHasItAndCanBeWaitedFor) {
  Server& first = serve({{"one", loaded("1")}});
  serve({{"two", loaded("2")}});
  EXPECT_EQ(read_whole(Replicas(client(), "@origin/one")) + read_whole(Replicas(client(), "@origin/two")), "12");

  const auto gave_up = [&] { Replicas(client(), "@origin/three", {.wait = true, .timeout = 1s}); };
  EXPECT_TRUE(fails(Errc::timed_out, gave_up, {"'three'"}));
  auto waiting = std::async([&] { return read_whole(Replicas(client(), "@origin/three", {.wait = true})); });
  std::this_thread::sleep_for(200ms);
  first.publish("three", loaded("3"));
  EXPECT_EQ(waiting.get(), "3");
}

TEST_F(Spreading, ReplacingOrRevokingTheRegionOnOneReplicaLeavesTheBytesRight) {
  for (int count = 0; count < 3; ++count) serve({{"data", loaded(data_)}});
  const Client reader = client();
  const Replicas replicas(reader, "@origin/data");
  warm_up(reader, replicas, 3);
  const Region other = loaded(noise(data_.size(), 2));
  auto meddling = std::async(std::launch::async, [&] {
    servers_.front().publish("data", other);
    std::this_thread::sleep_for(50ms);
    servers_.back().revoke("data");
    servers_.back().publish("data", other);
  });
  while (meddling.wait_for(0s) != std::future_status::ready) ASSERT_TRUE(read_whole(replicas) == data_);
  for (int round = 0; round < 3; ++round) ASSERT_TRUE(read_whole(replicas) == data_);
}

TEST_F(SpreadingFaults, KillingOneOfThreeInMidReadAndFreezingAnotherGivesTheRightBytes) {
  for (int count = 0; count < 3; ++count) serve_apart(data_);
  const Client reader = client();
  const Replicas replicas(reader, "@origin/data");
  warm_up(reader, replicas, 3);

  children_.front().freeze();  // So that it is sure to hold pieces when it dies.
  auto killing = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(300ms);
    children_.front().kill();
  });
  EXPECT_TRUE(read_whole(replicas) == data_);
  killing.get();

  children_.back().freeze();
  EXPECT_TRUE(read_whole(replicas) == data_);
}

TEST_F(SpreadingFaults, WhenTheLastReplicaDiesANewOneIsTakenOrTheReadSaysSo) {
  serve_apart(data_);
  const Replicas replicas(client(), "@origin/data");
  children_.front().kill();
  serve({{"data", loaded(noise(data_.size(), 2))}});
  std::string bytes(1_MiB, '\0');
  const auto read = [&] { replicas.read(replicas.regions()[0], 0, bytes, {.timeout = 1s}); };
  EXPECT_TRUE(mentions(test::error_of(read).value().what(), "no server of @origin is left that has region 'data'"));
  serve({{"data", loaded(data_)}});
  EXPECT_TRUE(read_whole(replicas) == data_);
}

}  // namespace
}  // namespace longarm::stage
