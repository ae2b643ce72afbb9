#include <atomic>

#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

class Copying : public Fleet {
 protected:
  using Progress = std::function<void(std::uint64_t, std::uint64_t)>;

  /// A copier that stands still once it has half, until it is told what to do.
  class Paused {
   public:
    explicit Paused(Copying& test)
        : outcome_(std::async(std::launch::async, [this, &test] {
            return test.copy([this](std::uint64_t copied, std::uint64_t total) {
              if (copied < total / 2 || std::exchange(paused_, true)) return;
              half_way_.set_value();
              if (!order_.get_future().get()) throw std::runtime_error("stopped");
            });
          })) {
      EXPECT_EQ(half_way_.get_future().wait_for(30s), std::future_status::ready);
    }
    ~Paused() {
      if (outcome_.valid()) order_.set_value(false);
    }

    std::string finish(bool go_on) {
      order_.set_value(go_on);
      return outcome_.get();
    }

   private:
    bool paused_ = false;
    std::promise<void> half_way_;
    std::promise<bool> order_;
    std::future<std::string> outcome_;
  };

  std::string copy(Progress progress = {}) {
    const auto regions = copy_regions(client(), "@origin/data", {.listen = {"127.0.0.1:7471"}, .progress = progress});
    return std::string(ConstBytes(regions.at("").bytes()).text());
  }

  /// Starts a copier, and returns once it has a quarter.
  std::future<std::string> start_follower() {
    auto quarter = std::make_shared<std::atomic<bool>>();
    auto outcome = std::async(std::launch::async, [this, quarter] {
      return copy([&](std::uint64_t copied, std::uint64_t total) { *quarter = copied >= total / 4; });
    });
    EXPECT_TRUE(eventually([&] { return quarter->load(); }));
    return outcome;
  }

  const std::string data_ = noise(24_MiB + 5, 3);
};

using CopyingFaults = Copying;

TEST_F(Copying, AFolderIsCopiedWithItsDigestsAndServesAsAReplica) {
  const std::map<std::string, Region> files{
      {"w/big", loaded(data_)}, {"w/empty", loaded("")}, {"w/sub/small", loaded("small")}};
  Server& origin = serve(files);
  std::pair<std::uint64_t, std::uint64_t> last;
  const Progress note = [&](std::uint64_t copied, std::uint64_t total) { last = {copied, total}; };
  const auto copies = copy_regions(client(), "@origin/w", {.listen = {"127.0.0.1"}, .progress = note});
  EXPECT_EQ(last.first, data_.size() + 5);
  EXPECT_EQ(last.second, data_.size() + 5);
  ASSERT_EQ(copies.size(), 3U);
  for (const auto& [suffix, region] : copies) {
    EXPECT_EQ(region.digest(), files.at("w" + suffix).digest());
    EXPECT_EQ(region.access(), Access::read);
    EXPECT_TRUE(ConstBytes(region.bytes()).text() == ConstBytes(files.at("w" + suffix).bytes()).text());
  }

  const Replicas replicas(client(), "@origin/w/big");
  serve({{"w/big", copies.at("/big")}});
  origin.stop();
  EXPECT_TRUE(read_whole(replicas) == data_);
}

TEST_F(Copying, ACopyOfAWritableRegionGetsTheDigestOfWhatWasRead) {
  const Server& origin = serve({{"data", Region::load(file_of(data_), Access::read_write)}});
  const Region region = copy_regions(client(), "longarm://" + origin.addresses()[0] + "/data").at("");
  EXPECT_TRUE(ConstBytes(region.bytes()).text() == data_);
  EXPECT_EQ(region.digest(), loaded(data_).digest());
}

TEST_F(Copying, ARegionThatIsWrittenMeanwhileIsCopiedAgainOrRefused) {
  const Region source = Region::create(8_MiB);
  const std::string location = serve({{"data", source}}).addresses()[0] + "/data";
  const RemoteRegion writer = longarm::open(location, {.transport = Transport::tcp});
  std::uint64_t version = 0;
  const auto write_both_ends = [&] {
    ++version;
    for (const std::uint64_t offset : {0_MiB, 8_MiB - 8}) writer.write(offset, std::span(&version, 1));
  };
  const Progress once = [&](std::uint64_t copied, std::uint64_t) {
    if (copied > 0 && version == 0) write_both_ends();
  };
  const Region copy = copy_regions(client(), location, {.progress = once}).at("");
  EXPECT_EQ(copy.bytes().front(), std::byte{1});
  EXPECT_EQ(copy.bytes()[8_MiB - 8], std::byte{1});

  const Progress always = [&](std::uint64_t, std::uint64_t) { write_both_ends(); };
  const auto copy_in_vain = [&] { std::ignore = copy_regions(client(), location, {.progress = always}); };
  EXPECT_TRUE(fails(Errc::corrupt, copy_in_vain, {"'data'", "changed"}));
}

TEST_F(Copying, ContentsThatDoNotMatchTheirDigestAreRefused) {
  const Region region = loaded(data_);
  region.bytes()[5_MiB] ^= std::byte{1};
  serve({{"data", region}});
  EXPECT_TRUE(fails(Errc::corrupt, [&] { copy(); }, {region.digest()}));
}

TEST_F(Copying, LaterCopiersReadFromEarlierOnesThatAreNotYetReplicas) {
  serve({{"data", loaded(data_)}});
  Paused first(*this);
  auto second = start_follower();
  auto third = start_follower();

  EXPECT_EQ(client().services().size(), 1U) << "unfinished copies are hidden";
  const auto relays = client().services("longarm.");
  ASSERT_EQ(relays.size(), 3U);
  std::vector<std::size_t> followers;
  followers.reserve(relays.size());
  for (const ServiceInfo& relay : relays)
    followers.push_back(client().connect(relay).server_status().clients.size() - 1);
  EXPECT_EQ(followers, (std::vector<std::size_t>{2, 2, 0})) << "a follower has two connections";
  EXPECT_EQ(second.wait_for(0s), std::future_status::timeout) << "it has only what the first has";

  EXPECT_TRUE(first.finish(true) == data_);
  EXPECT_TRUE(second.get() == data_);
  EXPECT_TRUE(third.get() == data_);
  EXPECT_TRUE(client().services("longarm.").empty());
}

TEST_F(Copying, FollowersGoOnWhenACopierQuits) {
  serve({{"data", loaded(data_)}});
  Paused first(*this);
  auto second = start_follower();
  auto third = start_follower();
  EXPECT_THROW(first.finish(false), std::runtime_error);
  EXPECT_TRUE(second.get() == data_);
  EXPECT_TRUE(third.get() == data_);
}

TEST_F(Copying, ManyThatStartAtOnceAllGetTheSameFolder) {
  serve({{"w/a", loaded(data_.substr(0, 3_MiB + 1))}, {"w/b", loaded("")}, {"w/c", loaded(data_.substr(7, 2_MiB))}});
  std::vector<std::future<std::map<std::string, Region>>> copiers(8);
  for (auto& copier : copiers) {
    copier =
        std::async(std::launch::async, [&] { return copy_regions(client(), "@origin/w/", {.listen = {"127.0.0.1"}}); });
  }
  for (auto& copier : copiers) EXPECT_TRUE(ConstBytes(copier.get().at("/c").bytes()).text() == data_.substr(7, 2_MiB));
}

TEST_F(CopyingFaults, DamageThatCameThroughAnotherCopierIsMendedFromTheSource) {
  const Region region = loaded(data_);
  serve({{"data", region}});
  region.bytes()[100] ^= std::byte{1};
  Paused first(*this);
  region.bytes()[100] ^= std::byte{1};
  auto second = start_follower();
  EXPECT_THROW(first.finish(false), std::runtime_error);
  EXPECT_TRUE(second.get() == data_);
}

TEST_F(CopyingFaults, AFrozenCopierAndAKilledOneArePassedOver) {
  serve({{"data", loaded(data_)}});
  Program frozen({FLEET_NODE, registry_, "freeze-at", std::to_string(8_MiB)});
  frozen.wait_until_frozen();
  EXPECT_TRUE(copy() == data_);
  frozen.kill();
  ASSERT_EQ(client().services("longarm.").size(), 1U) << "its entry is still there";
  EXPECT_TRUE(copy() == data_);
}

TEST_F(CopyingFaults, ASlowCopierIsOvertaken) {
  serve({{"data", loaded(data_)}});
  std::atomic<std::uint64_t> slow_has = 0;
  std::atomic<bool> overtaken = false;
  auto slow = std::async(std::launch::async, [&] {
    return copy([&](std::uint64_t copied, std::uint64_t) {
      slow_has = copied;
      if (!overtaken) std::this_thread::sleep_for(500ms);
    });
  });
  ASSERT_TRUE(eventually([&] { return slow_has > 0; }));
  EXPECT_TRUE(copy() == data_);
  EXPECT_LT(slow_has, data_.size());
  overtaken = true;
  EXPECT_TRUE(slow.get() == data_);
}

}  // namespace
}  // namespace longarm::stage
