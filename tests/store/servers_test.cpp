// A store on several servers that join, leave, freeze and die, and writers that do.

#include <random>

#include <future>
#include "store/cluster.hpp"
#include "store/values.hpp"
#include "support/relay.hpp"

namespace longarm::stage {
namespace {

class Servers : public Cluster {};

class ImmutableServers : public Servers {
 protected:
  ImmutableServers() { immutable = true; }
};

TEST_F(ImmutableServers, OnlyTheShareOfOneThatJoinsOrDiesMoves) {
  for (const unsigned number : {0, 1, 2}) start(number);
  const Store store(client(), "@cache/kv");
  fill(store);
  for (const unsigned number : {0, 1, 2}) EXPECT_NEAR(static_cast<double>(keys_on(number)), 400, 100);
  EXPECT_EQ(misses(Store(Client({.registry = registry_}), "@cache/kv")), 0U);

  start(3);
  ASSERT_TRUE(comes_to_use(store, 4));
  EXPECT_EQ(misses(store), 0U);
  fill(store);
  EXPECT_NEAR(static_cast<double>(keys_on(3)), 300, 100);

  const std::uint64_t before = keys_on(0) + keys_on(1) + keys_on(2);
  nodes[3]->kill();
  EXPECT_EQ(misses(store), 0U) << "its keys go back to where they were";
  nodes[0]->kill();
  const std::uint64_t on_first = before - keys_on(1) - keys_on(2);
  EXPECT_EQ(misses(store), on_first);
  fill(store);
  EXPECT_EQ(misses(store), 0U);
}

TEST_F(Servers, AStoreThatIsAddedToARunningOneOpensAtOnce) {
  const Client user = client();
  for (int round = 0; round < 20; ++round) {
    Server server({.listen = {"127.0.0.1:0"}, .name = "cache", .registry = registry_, .threads = 1});
    server.start();
    const StoreHost host(server, "kv", 64_KiB);
    const std::vector<ServiceInfo> listed = user.services("cache");
    EXPECT_EQ(listed.at(0).labels.size(), 1U);
    const Store store(user, "@cache/kv");
    store.put("colour", "blue");
    EXPECT_EQ(store.get("colour"), "blue");
  }
}

TEST_F(Servers, ADeadOneIsNotWaitedFor) {
  start(0);
  for (const Transport transport : {Transport::tcp, Transport::local}) {
    const Client patient({.transport = transport, .timeout = Duration::max()});
    const Store store(patient, address(0) + "/kv", {.server_timeout = Duration::max()});
    fill(store);
    nodes[0]->kill();
    test::run_for(patient, 20ms);  // The client has noticed before it is asked.
    EXPECT_EQ(store.get(keys[0], Bytes()), std::nullopt);
    EXPECT_EQ(misses(store), keys.size());
    EXPECT_TRUE(fails(Errc::unreachable, [&] { store.put("key", "value"); }, {"no server of store 'kv'"}));
    EXPECT_TRUE(mentions(store.servers().at(0).problem, address(0)));
    start(0);
    EXPECT_TRUE(comes_to_use(store, 1));
  }
}

TEST_F(ImmutableServers, NeedNoRegistryOnceTheyAreKnown) {
  for (const unsigned number : {0, 1}) start(number);
  const Store store(client(), "@cache/kv");
  std::filesystem::rename(registry_, scratch_ / "away");
  write_file(registry_, "");
  std::this_thread::sleep_for(11s);  // Every lease has run out.
  fill(store);
  EXPECT_EQ(misses(store), 0U);
  EXPECT_TRUE(store.erase(keys[0]));
  EXPECT_EQ(keys_on(0) + keys_on(1), keys.size() - 1);
}

TEST_F(Servers, AKilledOneCostsOnlyItsOwnKeys) {
  for (const unsigned number : {0, 1, 2}) start(number);
  const Store store(client(15s), "@cache/kv");
  fill(store);
  const std::uint64_t lost = keys_on(2);
  nodes[2]->kill();
  std::vector<std::string> others;
  for (const std::string& key : keys) {
    if (store.get(key)) others.push_back(key);
  }
  ASSERT_EQ(others.size(), keys.size() - lost);

  // With no time to wait, all the while that the dead one is listed, and after.
  const Store hasty(client(1s), "@cache/kv");
  const Store patient(client(15s), "@cache/kv");
  std::future<void> refill = std::async(std::launch::async, [&] { fill(patient); });
  for (std::size_t turn = 0; refill.wait_for(5ms) != std::future_status::ready; ++turn) {
    const std::string& key = others[turn % others.size()];
    ASSERT_EQ(hasty.get(key), key);
    hasty.put(key, key);
  }
  refill.get();
  EXPECT_TRUE(comes_to_use(store, 2));
  EXPECT_TRUE(eventually([&] { return misses(store) == 0; }));
}

TEST_F(Servers, AClientsOwnAbsenceIsNotBlamedOnThem) {
  start(0);
  const Store store(client(), address(0) + "/kv", {.server_timeout = 300ms});
  const std::string value = test::marked_value("key", 3_MiB, 1);
  Operation<void> put = store.async_put("key", value);
  std::this_thread::sleep_for(1s);
  put.wait();
  Operation<std::optional<std::string>> get = store.async_get("key");
  std::this_thread::sleep_for(1s);
  EXPECT_EQ(get.wait(), value);
  EXPECT_EQ(client().connect(address(0)).server_status().counters.clients_dropped, 0U);
  EXPECT_EQ(stores(client().connect(address(0))).at(0).puts, 1U);
}

TEST_F(Servers, ASlowLinkThatMakesProgressIsNotBlamedOnThem) {
  start(0);
  test::Relay relay(address(0));
  const Client slow({.transport = Transport::tcp, .all_links = false, .streams = 1});
  const Store store(slow, relay.address() + "/kv", {.server_timeout = 500ms});
  relay.slow_down(30ms);
  const std::string value = test::marked_value("key", 3_MiB, 1);
  store.put("key", value);
  EXPECT_EQ(store.get("key"), value);
  EXPECT_EQ(stores(client().connect(address(0))).at(0).puts, 1U);
}

TEST_F(ImmutableServers, AFrozenOneCostsOneTimeoutAndIsUsedAgainWhenItThaws) {
  for (const unsigned number : {0, 1}) start(number);
  const Store store(client(), "@cache/kv", {.server_timeout = 1s});
  fill(store);
  const std::uint64_t on_frozen = keys_on(1);
  nodes[1]->freeze();
  // At one timeout for each key, these would outlast the test's own limit.
  std::uint64_t missed = 0;
  for (const std::string& key : keys) missed += store.get(key) ? 0 : 1;
  EXPECT_EQ(missed, on_frozen);
  for (const std::string& key : keys) store.put(key, key);
  EXPECT_EQ(keys_on(0), keys.size());
  EXPECT_TRUE(mentions(store.servers().at(1).problem, "timed out"));
  nodes[1]->thaw();
  EXPECT_TRUE(comes_to_use(store, 2));
  EXPECT_EQ(misses(store), 0U);
}

using FrozenServer = Servers;

// By `local`, or in the lab by a device.
TEST_F(FrozenServer, HoldsUpNoGet) {
  const std::string host = test::device_address();
  const Transport transport = host.empty() ? Transport::local : Transport::rdma;
  Program& server = nodes[0].emplace(
      std::vector<std::string>{STORE_NODE, registry_, "serve", host.empty() ? address(0) : host + ":0", "4000000"});
  const Client direct({.transport = transport, .registry = registry_});
  const Store writer(direct, "@cache/kv");
  keys.resize(300);
  fill(writer);
  const Store reader(direct, "@cache/kv", {.server_timeout = 2s});  // A server that is still joining grants no lease.
  ASSERT_EQ(reader.servers().at(0).transport, transport);
  server.freeze();
  std::string into(16, ' ');
  // For longer than the timeout, since the report of the hits is never answered.
  for (const TimePoint end = Clock::now() + 3500ms; Clock::now() < end && !HasFailure();) {
    for (const std::string& key : keys) ASSERT_EQ(reader.get(key, into), key.size());
  }
  EXPECT_EQ(misses(reader), 0U);
  EXPECT_EQ(reader.get("absent"), std::nullopt);
}

TEST_F(Servers, AClientMayStartFirstOrBeToldThatThereIsNone) {
  EXPECT_TRUE(
      fails(Errc::timed_out, [&] { Store(client(300ms), "@cache/kv"); }, {"@cache/kv", "no server is registered"}));
  const Client impatient({.registry = registry_, .wait_for_server = false});
  EXPECT_TRUE(fails(Errc::unreachable, [&] { Store(impatient, "@cache/kv"); }));
  EXPECT_TRUE(fails(Errc::unreachable, [&] { Store(impatient, address(0) + "/kv"); }));
  const Client early = client();
  std::array opening{Store::async_open(early, "@cache/kv"), Store::async_open(early, address(0) + "/kv")};
  EXPECT_FALSE(opening[0].wait_for(300ms));
  start(0);
  opening[0].wait().put("key", "value");
  EXPECT_EQ(opening[1].wait().get("key"), "value");
}

TEST_F(Servers, AWriterThatStallsOrGoesInMidPutLosesOnlyThatPut) {
  Server server({.listen = {address(0)}, .name = "cache", .registry = registry_, .payload_timeout = 500ms});
  const StoreHost host(server, "kv", 32_MiB);
  server.start();
  const Store store(client(), "@cache/kv");
  const std::string whole = test::marked_value("other", 32_MiB, 1);
  for (const bool goes : {false, true}) {
    store.put("key", "old");
    const Client stalling = client();
    const Store writer(stalling, "@cache/kv");
    const std::uint64_t calls = server.status().counters.calls;
    Operation<void> put = writer.async_put("key", ConstBytes(whole).first(30_MiB));
    // On tcp its input moves only while its client is run, and one poll can't move this much.
    for (; server.status().counters.calls == calls; std::this_thread::sleep_for(50ms)) stalling.poll();
    EXPECT_TRUE(store.get("key") == "old");
    store.put("small", "value");
    if (goes) stalling.close();
    store.put("other", whole);
    EXPECT_TRUE(store.get("other") == whole);
    EXPECT_EQ(server.status().counters.clients_dropped, 1U);
    stalling.close();
  }
  EXPECT_EQ(host.status().puts, 6U);
}

using Race = Servers;

TEST_F(Race, NoGetSeesAWrongValueWhileWritersAndServersAreKilled) {
  constexpr std::uint64_t capacity = 8_MiB;
  for (const unsigned number : {0, 1}) start(number, capacity);
  std::mt19937 random(16);
  const std::array transports{"local", "tcp", "local", "tcp"};
  std::array<std::optional<Program>, transports.size()> racers;
  const auto log_of = [&](std::size_t racer) { return scratch_ / fmt::format("{}.log", transports.at(racer)); };
  const auto start_racer = [&](std::size_t racer) {
    racers.at(racer).emplace(std::vector<std::string>{STORE_NODE, registry_, "race", transports.at(racer),
                                                      std::to_string(random() % 1'000'000)},
                             log_of(racer));
  };
  for (std::size_t racer = 0; racer < racers.size(); ++racer) start_racer(racer);

  const auto hits_of = [&](std::size_t racer) {
    const std::string log = read_file(log_of(racer));
    std::size_t lines = 0;
    for (std::size_t at = 0; (at = log.find("hits\n", at)) != std::string::npos; ++at) ++lines;
    return lines * 100;
  };
  std::uint64_t evictions = 0;
  for (int round = 0; round < 40 || (round < 400 && std::min(hits_of(0), hits_of(1)) < 3000); ++round) {
    std::this_thread::sleep_for(100ms + 1ms * (random() % 100));
    // A reader that stops in the middle of a value is sure to find it changed.
    for (int pause = 0; pause < 4; ++pause) {
      const Program& paused = *racers.at(random() % racers.size());
      paused.freeze();
      std::this_thread::sleep_for(15ms);
      paused.thaw();
    }
    if (round % 5 != 4) {
      start_racer(random() % racers.size());
      continue;
    }
    const unsigned number = random() % 2;
    evictions += stores(client().connect(address(number))).at(0).evictions;
    start(number, capacity);
  }
  for (const std::size_t racer : {0, 1}) {
    const std::string log = read_file(log_of(racer));
    const std::size_t wrong = log.find("WRONG");
    EXPECT_EQ(wrong, std::string::npos) << transports.at(racer) << ": " << log.substr(wrong, 300);
    EXPECT_GE(hits_of(racer), 3000U);
  }
  EXPECT_GT(evictions, 0U);
}

}  // namespace
}  // namespace longarm::stage
