// Keys that outlive their servers: shares, handovers and copies.

#include "store/cluster.hpp"
#include "store/ownership.hpp"

namespace longarm::stage {
namespace {

class Handover : public Cluster {
 protected:
  /// With a client that has seen nothing yet.
  std::uint64_t misses_now() { return misses(Store(client(), "@cache/kv")); }
  std::uint64_t keys_on_all(std::initializer_list<unsigned> numbers) {
    std::uint64_t sum = 0;
    for (const unsigned number : numbers) sum += keys_on(number);
    return sum;
  }
};

TEST_F(Handover, OrdinaryKeysMoveToANewcomerAndAwayFromOneThatStops) {
  start(0);
  const Store store(client(), "@cache/kv");
  fill(store);
  store.put("brief", "value", {.ttl = 1h});
  start(1, 12_MiB);
  ASSERT_TRUE(eventually([&] {
    return status_of(1).received > 0 && keys_on_all({0, 1}) == keys.size() + 1 && misses_now() == 0;
  }));
  EXPECT_NEAR(static_cast<double>(keys_on(1)), 900, 100) << "it has three times the room";
  EXPECT_EQ(status_of(1).puts, 0U);

  for (const unsigned number : {0, 1}) {
    nodes[number]->terminate();
    EXPECT_EQ(misses_now(), 0U);
    start(number);
  }
  EXPECT_TRUE(eventually([&] { return keys_on(1) > 0 && misses_now() == 0; }));
  EXPECT_TRUE(eventually([&] { return store.get("brief") == "value"; }));
}

TEST_F(Handover, ImmutableKeysNeverMissInAJoinOrARollingRestart) {
  immutable = true;
  for (const unsigned number : {0, 1}) start(number);
  const Store store(client(), "@cache/kv");
  fill(store);
  start(2);
  EXPECT_EQ(misses_now(), 0U);
  for (const unsigned number : {0, 1, 2}) {
    nodes[number]->terminate();
    EXPECT_EQ(misses_now(), 0U);
    start(number);
    EXPECT_EQ(misses_now(), 0U);
  }
  EXPECT_TRUE(eventually([&] { return misses(store) == 0; }));
}

TEST_F(Handover, WithCopiesEachServerMayBeKilledInTurn) {
  immutable = true;
  copies = 2;
  for (const unsigned number : {0, 1, 2}) start(number);
  const Store store(client(), "@cache/kv");
  fill(store);
  EXPECT_EQ(keys_on_all({0, 1, 2}), 2 * keys.size());
  for (const unsigned number : {0, 1, 2}) {
    const std::uint64_t share = keys_on(number);
    nodes[number]->kill();
    EXPECT_EQ(misses(store), 0U);
    start(number);
    ASSERT_TRUE(eventually([&] { return keys_on(number) == share; }));
    ASSERT_TRUE(comes_to_use(store, 3));
  }

  nodes[0]->kill();
  for (std::string& key : keys) key += " later";
  const std::uint64_t before = status_of(1).puts + status_of(2).puts;
  fill(store);
  EXPECT_EQ(status_of(1).puts + status_of(2).puts - before, 2 * keys.size()) << "a stand-in takes the second copy";
  EXPECT_TRUE(store.erase(keys[0]));
  EXPECT_EQ(misses(store), 1U);
}

TEST_F(Handover, GetsPreferACopyOnTheirOwnHost) {
  std::deque<Server> servers;
  std::vector<StoreHost> hosts;
  for (const Transport transport : {Transport::tcp, Transport::local}) {
    Server& server = servers.emplace_back(
        ServerOptions{.listen = {"127.0.0.1:0"}, .name = "cache", .registry = registry_, .transport = transport});
    hosts.emplace_back(server, "kv", 1_MiB, StoreHostOptions{.immutable = true, .copies = 2});
    server.start();
  }
  const Store store(Client({.registry = registry_}), "@cache/kv");
  fill(store);
  EXPECT_EQ(misses(store), 0U);
  std::array<char, 16> into{};
  for (const std::string& key : keys) EXPECT_EQ(store.get(key, into), key.size());
  store.close();
  EXPECT_EQ(hosts[0].status().hits, 0U);
  EXPECT_EQ(hosts[1].status().hits, 2 * keys.size());
}

TEST(Tickets, AreVoidIfTheirGiverLeavesWhileAnotherServerMayNotKnowTheTaker) {
  const store::Member taker{1, 1, {.weight = UINT64_MAX}};
  const store::Member giver{2, 2, {}};
  store::Member third{3, 3, {}};
  store::Ownership own(taker.server_id);
  const auto adopt = [&](const store::Members& members) {
    ASSERT_TRUE(own.begin_adopting(members));
    own.end_adopting();
  };
  adopt({taker, giver, third});
  const store::Ticket ticket = own.issue_ticket(giver.server_id, {});
  adopt({taker, third});
  third.label.adopted = own.adopted();
  adopt({taker, third});
  ASSERT_EQ(own.judge(7, own.epoch(), {1, 1s}), store::Verdict::done);
  EXPECT_EQ(own.judge_offer(7, ticket, {1, 1s}, {}), store::Verdict::absent);
}

TEST(Placement, CopiesGoToDifferentHostsWhereThereAreAny) {
  store::Members members;
  for (std::uint64_t id = 1; id <= 4; ++id)
    members.push_back({id, store::hash_key(std::to_string(id)), {.host = id / 4}});
  for (int key = 0; key < 100; ++key) {
    const store::KeyHash hash = store::hash_key("key" + std::to_string(key));
    const std::vector<std::size_t> order = store::order_for(hash, members, 2);
    EXPECT_EQ(&members[order[0]], store::owner_of(hash, members));
    EXPECT_NE(members[order[0]].label.host, members[order[1]].label.host);
    EXPECT_EQ(std::set(order.begin(), order.end()).size(), members.size());
  }
}

}  // namespace
}  // namespace longarm::stage
