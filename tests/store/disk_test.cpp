// The disk tier, times to live, and misses.

#include <sys/stat.h>

#include <fstream>

#include "store/calls.hpp"
#include "store/values.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class Tiers : public Scene {
 protected:
  static constexpr std::size_t size = 100'001;

  Store open(std::uint64_t disk = 64_MiB, const StoreOptions& options = {}) {
    alone();
    host.emplace(server(), "kv", 1_MiB, StoreHostOptions{.immutable = true, .dir = scratch / "kv", .disk = disk});
    return {client(), address() + "/kv", options};
  }
  Store reopen() {
    restart_server();
    return open();
  }
  static std::string value_of(const std::string& key) { return marked_value(key, size, 1); }
  /// Slowly enough for the disk to take each.
  void fill(const Store& store, std::size_t count) {
    while (count-- > 0) {
      const std::string& key = keys.emplace_back("key" + std::to_string(keys.size()));

      store.put(key, value_of(key));

      ASSERT_TRUE(eventually([&] { return is_on_disk(key); }));
    }
  }
  bool is_on_disk(const std::string& key) {
    const Reply reply =
        client().connect(address()).call("store.find:kv", store::CallArgs::encode(key, store::no_epoch, {}));
    return store::Answer::decode(reply.result).verdict == store::Verdict::done;
  }
  /// Every value is checked too.
  std::size_t hits(const Store& store) {
    const auto values = store.get_many(keys);
    for (std::size_t index = 0; index < keys.size(); ++index)
      EXPECT_TRUE(!values[index] || values[index] == value_of(keys[index]));
    return std::ranges::count_if(values, [](const auto& value) { return value.has_value(); });
  }
  [[nodiscard]] std::filesystem::path first_file(const char* kind) const {
    return scratch / "kv" / fmt::format("{:016x}.{}", 1, kind);
  }

  ScratchFolder scratch;
  std::optional<StoreHost> host;
  std::vector<std::string> keys;
};
INSTANTIATE_TEST_SUITE_P(, Tiers, testing::ValuesIn(media({Medium::tcp, Medium::local, Medium::rich_card})),
                         medium_name);

class Disks : public Tiers {};
INSTANTIATE_TEST_SUITE_P(, Disks, testing::Values(Medium::tcp), medium_name);

TEST_P(Tiers, EvictedValuesComeBackAndOutliveTheServer) {
  const Store store = open();
  fill(store, 30);
  EXPECT_LE(host->status().keys, 10U);
  EXPECT_EQ(store.longest_prefix(keys), keys.size());
  EXPECT_EQ(store.size_many(keys).front(), size);
  EXPECT_EQ(host->status().disk_hits, 0U);
  EXPECT_EQ(hits(store), keys.size());
  const Bytes into = memory(size, false);
  EXPECT_EQ(store.get(keys[0], into), size);
  EXPECT_EQ(host->status().puts, keys.size());

  EXPECT_TRUE(store.erase(keys[5]));
  store.put("last", "");
  const Store later = reopen();
  EXPECT_EQ(hits(later), keys.size() - 1);
  EXPECT_EQ(later.get("last"), "");
}

TEST_P(Tiers, AValueGoesWhenItsTimeIsUpAndMissesAreCounted) {
  const Store store = open();
  store.put("brief", "value", {.ttl = 100ms});
  store.put("renewed", "value", {.ttl = 100ms});
  store.put("renewed", "value");
  store.put("long", "value", {.ttl = Duration::max()});
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { store.put("key", "value", {.ttl = 0s}); }, {"ttl"}));
  EXPECT_TRUE(eventually([&] { return host->status().keys == 2; }));
  const std::vector<std::string> all{"renewed", "long", "brief", "never"};
  EXPECT_TRUE(eventually([&] { return !is_on_disk("brief"); }));
  EXPECT_EQ(store.contains_many(all), (std::vector{true, true, false, false}));
  EXPECT_EQ(store.get("brief", memory(8, false)), std::nullopt);
  store.close();
  EXPECT_EQ(host->status().misses, 3U);
  EXPECT_EQ(reopen().contains_many(all), (std::vector{true, true, false, false}));
}

TEST_P(Disks, TheOldestValuesMakeRoomButNotThoseInUse) {
  const Store store = open(4_MiB);
  for (int round = 0; round < 50; ++round) {
    fill(store, 2);
    ASSERT_TRUE(store.get(keys[0]));
    store.put("report", "");  // It carries the hit.
  }
  std::uint64_t bytes = 0;
  for (const auto& file : std::filesystem::directory_iterator(scratch / "kv")) bytes += file.file_size();
  EXPECT_LE(bytes, 4_MiB + 100);
  EXPECT_TRUE(eventually([&] { return is_on_disk(keys[0]); }));
  EXPECT_FALSE(store.get(keys[1]));
  EXPECT_EQ(store.longest_prefix(std::span(keys).last(25)), 25U);
}

TEST_P(Disks, DamagedAndCutOffFilesGiveMisses) {
  fill(open(), 10);
  restart_server();
  std::fstream(first_file("values")).seekp(50).put('!');
  std::filesystem::resize_file(first_file("values"), file_size(first_file("values")) - 50'000);
  EXPECT_EQ(hits(open()), 8U);

  restart_server();
  std::fstream(first_file("keys")).seekp(static_cast<std::streamoff>(file_size(first_file("keys")) / 2 + 20)).put('!');
  EXPECT_EQ(hits(open()), 4U);

  const Store store = reopen();
  std::filesystem::remove(first_file("values"));
  EXPECT_EQ(hits(store), 0U);
  EXPECT_TRUE(fails(Errc::address_in_use, [&] {
    StoreHost(server(), "b", 1_MiB, {{}, true, 1, scratch / "kv", 1_MiB});
  }));
  restart_server();
  EXPECT_TRUE(fails(Errc::not_supported,
                    [&] {
                      StoreHost(server(), "b", 1_MiB, {{}, true, 1, scratch / "kv", 1_MiB});
                    },
                    {"longarm store 1 kv"}));
}

TEST_P(Disks, OneThatHangsOrFailsHoldsUpNothingInMemory) {
  fill(open(), 3);
  restart_server();
  const Store store = open(64_MiB, {.server_timeout = 1s});
  // Opening a pipe waits for its other end.
  std::filesystem::remove(first_file("values"));
  ASSERT_EQ(mkfifo(first_file("values").c_str(), 0600), 0);
  EXPECT_EQ(hits(store), 0U);
  EXPECT_EQ(store.servers().at(0).problem, "");
  store.put("key", "value");
  EXPECT_EQ(store.get("key"), "value");
  EXPECT_TRUE(eventually([&] { return is_on_disk("key"); }));
  const std::fstream other_end(first_file("values"));

  const Store next = reopen();
  std::filesystem::rename(scratch / "kv", scratch / "away");
  for (int round = 0; round < 100; ++round) next.put(std::to_string(round), value_of("any"));
  EXPECT_EQ(next.get("99"), value_of("any"));
  std::filesystem::rename(scratch / "away", scratch / "kv");
  fill(next, 1);
}

TEST_P(Disks, OptionsThatDoNotGoTogetherAreRefused) {
  const auto refused = [&](const StoreHostOptions& options, std::string_view word) {
    return fails(Errc::invalid_argument, [&] { StoreHost(server(), "kv", 2_MiB, options); }, {word});
  };
  EXPECT_TRUE(refused({.copies = 2}, "immutable"));
  EXPECT_TRUE(refused({.dir = scratch / "kv", .disk = 1_GiB}, "immutable"));
  EXPECT_TRUE(refused({.immutable = true, .copies = 9}, "1 to 8"));
  EXPECT_TRUE(refused({.immutable = true, .dir = scratch / "kv", .disk = 1_MiB}, "at least 2 MiB"));
  EXPECT_TRUE(refused({.immutable = true, .disk = 1_GiB}, "give both"));
}

}  // namespace
}  // namespace longarm::test
