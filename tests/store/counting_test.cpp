// Real servers and clients count a number up under each key, and no get may give a lower one than was acknowledged.
// The rules are those of docs/internals/store-consistency.md. scripts/store-mutants shows that these tests
// need each of them.

#include <mutex>
#include <random>

#include "registry/entry.hpp"
#include "store/cluster.hpp"
#include "support/relay.hpp"

namespace longarm::stage {
namespace {

class Counting : public Cluster {
 protected:
  static constexpr std::size_t key_count = 32;

  Store open(const std::string& name, Duration timeout = 30s, Transport transport = Transport::tcp) {
    return {Client({.transport = transport, .timeout = timeout, .registry = route(name)}),
            "@cache/kv",
            {.server_timeout = 500ms}};
  }

  /// Puts the next number under each key from `first` to `end`. Returns how many of the puts succeeded.
  std::size_t count_up(const Store& store, std::size_t first = 0, std::size_t end = key_count) {
    const std::uint64_t number = ++last_number_;
    const std::string value = std::to_string(number);
    std::vector<Operation<void>> puts;
    for (std::size_t key = first; key < end; ++key) puts.push_back(store.async_put(keys[key], value));
    std::size_t succeeded = 0;
    for (std::size_t key = first; key < end; ++key) {
      if (!puts[key - first].result()) continue;
      acknowledged_.at(key) = number;
      ++succeeded;
    }
    return succeeded;
  }

  /// Returns the number of hits.
  std::size_t check(const Store& store) {
    std::size_t hits = 0;
    for (std::size_t key = 0; key < key_count; ++key) {
      const std::uint64_t least = acknowledged_.at(key);
      const std::optional<std::string> value = store.get(keys[key]);
      if (!value) continue;
      EXPECT_GE(std::stoull(*value), least) << keys[key];
      ++hits;
    }
    return hits;
  }

  /// Counts up until the server has its share of the keys. The round in which the client learns of it gives it only
  /// some.
  void count_up_on(unsigned number, const Store& store) {
    ASSERT_TRUE(eventually([&] { return count_up(store) == key_count && keys_on(number) > 0; }, 30s));
    ASSERT_TRUE(eventually([&] { return count_up(store) == key_count; }, 30s));
  }

  [[nodiscard]] std::filesystem::path only_entry() const {
    return std::filesystem::directory_iterator(registry_)->path();
  }

  std::atomic<std::uint64_t> last_number_ = 0;
  std::array<std::atomic<std::uint64_t>, key_count> acknowledged_{};
};

// Rules 1 and 2.
TEST_F(Counting, WhileAServerJoinsAndLeavesUnknownToOneClient) {
  start(0);
  const Store store = open("store");
  const Store blind = open("blind", 500ms);
  count_up_on(0, store);
  cut_off("blind");

  start(1);
  count_up_on(1, store);
  EXPECT_EQ(check(blind), key_count - keys_on(1));
  EXPECT_EQ(count_up(blind), key_count - keys_on(1));
  EXPECT_EQ(check(open("late")), key_count);

  nodes[1]->terminate();
  ASSERT_TRUE(comes_to_use(store, 1));
  check(store);
  count_up_on(0, store);
  EXPECT_EQ(check(blind), key_count);
}

// Rule 8.
TEST_F(Counting, WhileAPutThatWasGivenUpIsStillOnItsWay) {
  start(0);
  test::Relay relay(address(0));
  const std::filesystem::path file = only_entry();
  registry::Entry entry = registry::decode_entry(file.stem().string(), read_file(file)).value();
  entry.service.addresses = {relay.address()};
  std::filesystem::create_directory(scratch_ / "detour");
  write_file(scratch_ / "detour/" + file.filename().string(), registry::encode_entry(entry));
  const Client slow({.transport = Transport::tcp, .timeout = 3s, .registry = route("slow", scratch_ / "detour")});
  const Store delayed(slow, "@cache/kv", {.server_timeout = 300ms});
  count_up_on(0, delayed);

  relay.hold(true);
  route("slow");
  std::jthread counting([&] { EXPECT_GT(count_up(delayed), 0U) << "at the newcomer"; });
  std::this_thread::sleep_for(200ms);
  start(1);
  counting.join();
  const Store store = open("store");
  count_up_on(1, store);
  nodes[1]->terminate();
  ASSERT_TRUE(eventually([&] { return count_up(store) == key_count && keys_on(0) == key_count; }));

  relay.hold(false);
  std::this_thread::sleep_for(500ms);
  EXPECT_EQ(check(store), key_count);
}

TEST_F(Counting, WhileServersComeAndGoAtRandom) {
  start(0);
  std::atomic<std::size_t> hits = 0;
  std::atomic<std::size_t> puts = 0;
  std::vector<std::jthread> users;
  for (const Transport transport : {Transport::tcp, Transport::local}) {
    const std::size_t first = users.size() * key_count / 2;
    users.emplace_back([&, first, store = open(std::to_string(first), 30s, transport)](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(2ms)) {
        puts += count_up(store, first, first + key_count / 2);
        hits += check(store);
      }
    });
  }
  std::mt19937 random(22);
  for (int round = 0; round < 24; ++round) {
    const auto number = static_cast<unsigned>(1 + random() % 3);
    std::optional<Program>& node = nodes[number];
    if (!node || random() % 3 == 0) {
      start(number);  // It kills the one that was there.
    } else if (random() % 2 == 0) {
      node->freeze();
      std::this_thread::sleep_for(700ms);
      node->thaw();
    } else {
      node->terminate();
      node.reset();
    }
    std::this_thread::sleep_for(1ms * (random() % 500));
  }
  users.clear();
  EXPECT_GT(std::min(hits, puts), 0U);
}

using CountingPastLeases = Counting;

// Rules 3, 5, 6 and 7.
TEST_F(CountingPastLeases, WhileAServerIsFrozenAndTheRegistrysClockIsSetForward) {
  start(0);
  count_up_on(0, open("first"));
  const Store blind = open("blind", 500ms, Transport::local);
  EXPECT_EQ(check(blind), key_count);
  cut_off("blind");
  nodes[0]->freeze();
  std::filesystem::last_write_time(only_entry(), std::filesystem::file_time_type::clock::now() - 1h);

  start(1);
  count_up(open("hasty", 1s));
  check(blind);
  const Store store = open("store");
  count_up_on(1, store);
  EXPECT_EQ(keys_on(1), key_count);
  check(blind);

  // It sleeps through the whole life of the other, so its list is the same as before.
  nodes[1]->terminate();
  nodes[0]->thaw();
  ASSERT_TRUE(eventually([&] { return client().services("cache").size() == 1 && store.servers().size() < 2; }));
  for (const TimePoint end = Clock::now() + 2s; Clock::now() < end; std::this_thread::sleep_for(50ms)) check(store);
  count_up_on(0, store);
  EXPECT_EQ(check(store), key_count);
}

// Rule 4.
TEST_F(CountingPastLeases, WhileAServerAndAClientAreCutOffFromTheRegistry) {
  start(0);
  const Store blind(Client({.transport = Transport::tcp, .timeout = 1s, .registry = route("blind")}), "@cache/kv");
  count_up_on(0, blind);
  cut_off("blind");
  cut_off(address(0));
  nodes[0]->freeze();

  start(1);
  const Store store = open("store");
  count_up_on(1, store);
  EXPECT_EQ(count_up(store), key_count);
  // It wakes up with puts waiting, before it can have noticed anything.
  std::jthread thawing([&] {
    std::this_thread::sleep_for(600ms);
    nodes[0]->thaw();
  });
  EXPECT_EQ(count_up(blind), 0U);
  EXPECT_EQ(check(store), key_count);
  EXPECT_EQ(check(blind), 0U);

  route(address(0));
  ASSERT_TRUE(eventually([&] { return keys_on(1) < key_count; }));
  count_up_on(0, store);
  check(blind);
}

}  // namespace
}  // namespace longarm::stage
