// The registry that Longarm's own servers host.

#include <rapidcheck/gtest.h>

#include <longarm/longarm.hpp>

#include "registry/contract.hpp"
#include "registry/hosted/mirror.hpp"
#include "registry/hosted/table.hpp"
#include "support/relay.hpp"

namespace longarm::stage {
namespace {

using registry::hosted::Record;
using registry::hosted::Table;

class Hosted : public testing::Test {
 protected:
  static std::string address(unsigned host) { return fmt::format("{}:{}", test::own_loopback(), 23900 + host); }

  void start(unsigned host, const NamedTokens& tokens = {}) {
    hosts[host].reset();
    hosts[host].emplace(ServerOptions{.listen = {address(host)},
                                      .token = token,
                                      .threads = 1,
                                      .max_clients = 64,
                                      .tokens = tokens,
                                      .encrypt = Encrypt::always,
                                      .host_registry = true});
    hosts[host]->start();
  }

  [[nodiscard]] ClientOptions options(unsigned count = 1) const {
    std::string location = "longarm://" + address(0);
    for (unsigned host = 1; host < count; ++host) location += "," + address(host);
    return {.token = token, .registry = location};
  }

  [[nodiscard]] ServerOptions named(const std::string& name, const std::string& its_token) const {
    return {.listen = {"127.0.0.1:0"},
            .token = its_token,
            .name = name,
            .registry = options().registry,
            .threads = 1,
            .max_clients = 8};
  }

  std::string token = "the cluster's";
  std::map<unsigned, std::optional<Server>> hosts;
};

TEST_F(Hosted, DoesWhatEveryRegistryMust) {
  start(0);
  expect_a_working_registry(options().registry, token);
}

TEST_F(Hosted, DoesSoOnThreeHosts) {
  for (const unsigned host : {0, 1, 2}) start(host);
  expect_a_working_registry(options(3).registry, token);
}

TEST_F(Hosted, TakesLocationsAsPeopleTypeThem) {
  using Hosts = std::vector<std::string>;
  EXPECT_EQ(registry::hosted::hosts_in("LongArm://a, b:7000 ,[::1],a/"), (Hosts{"a:7471", "b:7000", "[::1]:7471"}));
  for (const char* wrong :
       {"longarm://", "longarm://a,", "longarm://a/path", "longarm://@a", "longarm:a", "longarm://a:0"})
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { registry::open(wrong); }, {"longarm"})) << wrong;
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { registry::open("10.0.0.1:7471"); }, {"longarm://10.0.0.1:7471"}));
}

TEST_F(Hosted, TellsOfAChangeWithoutBeingAskedAgain) {
  start(0);
  const test::Relay relay(address(0));
  const Client client({.token = token, .registry = "longarm://" + relay.address(), .encrypt = Encrypt::always});
  const Service service(client, "@cache");
  Operation<std::vector<ServiceInfo>> change = service.async_wait_for_change(service.servers());
  ASSERT_TRUE(eventually(client, [&] { return hosts[0]->status().registry_watchers == 1; }));
  // The first listing's own request may still be on its way out.
  const auto nothing_travels = [&] {
    const std::size_t turns = relay.turns().size();
    const auto other = announce(options(), entry("cache2", 2));
    return !change.wait_for(2s) && relay.turns().size() == turns;
  };
  EXPECT_TRUE(eventually(nothing_travels));

  auto own = announce(options(), entry("cache", 1));
  const std::vector<ServiceInfo> servers = change.wait();
  EXPECT_EQ(servers, std::vector{entry("cache", 1)});
  change = service.async_wait_for_change(servers);
  own.reset();
  EXPECT_TRUE(change.wait().empty());
}

TEST_F(Hosted, LetsAllStartInAnyOrder) {
  const Client client(options());
  Operation<Connection> connecting = client.async_connect("@late");
  EXPECT_TRUE(fails(Errc::registry, [&] { return client.services(); }, {address(0), "refused"}));
  Server server(named("late", token));
  server.start();
  EXPECT_FALSE(connecting.wait_for(200ms));
  start(0);
  EXPECT_EQ(connecting.wait().info().server_id, server.id());
}

TEST_F(Hosted, NeverPassesOffARestartedHostsListAsTheTruth) {
  start(0);
  const auto first = announce(options(), entry("a", 2));
  const auto second = announce(options(), entry("a", 1));
  const Client client(options());
  const std::vector<ServiceInfo> servers = client.services();
  Operation<std::vector<ServiceInfo>> change = client.async_services("", {.timeout = 1min, .other_than = servers});
  for (int restart = 0; restart < 2; ++restart) {
    start(0);
    EXPECT_EQ(ids_in(Client(options())), (Ids{2, 1})) << "in the old order";
  }
  EXPECT_FALSE(change.wait_for(500ms));
  EXPECT_EQ(first->lease().term, 1U);

  start(0);
  const TimePoint restarted = Clock::now();
  EXPECT_EQ(ids_in(client, "", {.certain = true}), (Ids{2, 1}));
  EXPECT_GT(Clock::now() - restarted, registry::trusted_lease_time) << "an absent server may have a lease until then";
}

TEST_F(Hosted, NeedsOneHostToFindServersAndMostForALease) {
  start(2);
  const auto server = announce(options(3), entry("a", 1));
  const Client client(options(3));
  EXPECT_EQ(ids_in(client), Ids{1});
  EXPECT_EQ(server->lease().left, 0ms);
  EXPECT_TRUE(fails(Errc::registry, [&] { ids_in(client, "", {.certain = true}); }, {"2 of the registry's 3 hosts"}));

  start(0);
  EXPECT_TRUE(eventually([&] { return server->lease().left > 0ms; }));
  EXPECT_EQ(ids_in(client, "", {.certain = true}), Ids{1});
  hosts[2].reset();
  EXPECT_EQ(ids_in(client), Ids{1});
}

TEST_F(Hosted, GoesOnWhileOneHostIsSilent) {
  for (const unsigned host : {0, 1, 2}) start(host);
  test::Relay relay(address(2));
  ClientOptions through = options(2);
  through.registry += "," + relay.address();
  const Client client(through);
  auto first = announce(through, entry("a", 1));
  const std::vector<ServiceInfo> servers = client.services();
  Operation<std::vector<ServiceInfo>> change = client.async_services("", {.other_than = servers});
  EXPECT_FALSE(change.wait_for(200ms));
  relay.hold(true);
  const auto second = announce(through, entry("a", 2));
  EXPECT_GT(second->lease().left, 0ms);
  EXPECT_EQ(change.wait().size(), 2U);
  first.reset();
  EXPECT_EQ(ids_in(client), Ids{2});
  relay.hold(false);
}

TEST_F(Hosted, CountsAHostWithTwoNamesOnce) {
  start(0);
  const test::Relay alias(address(0));
  ClientOptions twice = options(2);
  twice.registry += "," + alias.address();
  EXPECT_EQ(announce(twice, entry("a", 1))->lease().left, 0ms);
}

TEST_F(Hosted, ListsMoreThanFitsItsFirstBuffer) {
  start(0);
  std::vector<std::unique_ptr<registry::Announcement>> held;
  for (std::uint64_t id = 1; id <= 6; ++id) {
    held.push_back(announce(options(), entry("a", id)));
    held.back()->set_label("long", std::string(8000, 'x'));
  }
  const auto is_labelled = [](const ServiceInfo& server) { return server.labels.contains("long"); };
  EXPECT_TRUE(eventually([&] { return std::ranges::count_if(Client(options()).services(), is_labelled) == 6; }));
  EXPECT_EQ(hosts[0]->status().registry_entries, 6U);
}

TEST_F(Hosted, LetsANamedTokenTakeOnlyItsOwnNames) {
  start(0, {{"team", {.secrets = {"team's"}, .register_as = {"team-*"}}},
            {"other", {.secrets = {"other's"}, .register_as = {"*"}}}});
  Server server(named("team-cache", "team's"));
  server.start();
  EXPECT_TRUE(
      fails(Errc::access_denied, [&] { Server(named("origin", "team's")).start(); }, {"'team'", "'origin'", "team-*"}));
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { Server(named("team-x", "wrong")).start(); }, {"wrong token"}));
  const ClientOptions other{.token = "other's", .registry = options().registry};
  EXPECT_TRUE(
      fails(Errc::access_denied, [&] { announce(other, entry("team-cache", server.id())); }, {"another token"}));
  EXPECT_EQ(ids_in(Client(other)), Ids{server.id()});
  const Client stranger({.token = "wrong", .registry = options().registry});
  EXPECT_TRUE(
      fails(Errc::unauthenticated, [&] { return stranger.connect("@team-cache"); }, {"registry", "wrong token"}));
}

TEST_F(Hosted, KeepsAStoreThroughAChangeOfItsToken) {
  start(0, {{"team", {.secrets = {"old", "new"}, .register_as = {"cache"}}}});
  Server server(named("cache", "old"));
  const StoreHost host(server, "kv", 1_MiB);
  server.start();
  Store(Client({.token = "old", .registry = options().registry}), "@cache/kv").put("key", "value");

  server.set_tokens("new");
  hosts[0]->set_tokens(token, {{"team", {.secrets = {"new"}, .register_as = {"cache"}}}});
  Server newcomer(named("cache", "new"));
  const StoreHost second(newcomer, "kv", 1_MiB);
  newcomer.start();
  const Store store(Client({.token = "new", .registry = options().registry}), "@cache/kv");
  for (int key = 0; key < 64; ++key) store.put(std::to_string(key), "value");
  EXPECT_GT(second.status().keys, 0U) << "which needs the first server to have seen it";
  EXPECT_EQ(server.registry_entry().lease().term, 1U);
}

TEST_F(Hosted, IsTheRegistryOfAHostThatNamesNoOther) {
  Server head({.listen = {"127.0.0.1:0"}, .name = "head", .max_clients = 8, .host_registry = true});
  head.start();
  EXPECT_EQ(head.client_options().registry, "longarm://" + head.addresses().at(0));
  EXPECT_EQ(Client(head.client_options()).connect("@head").info().server_id, head.id());
}

TEST_F(Hosted, SaysSoIfAServerHostsNone) {
  Server plain({.listen = {address(0)}, .token = token, .max_clients = 8});
  plain.start();
  EXPECT_TRUE(fails(Errc::not_supported, [&] { return Client(options()).connect("@a"); }, {"--host-registry"}));
  EXPECT_TRUE(fails(Errc::not_supported, [&] { Server(named("a", token)).start(); }, {"--host-registry"}));
}

Record record_of(const ServiceInfo& server, std::uint64_t revision = 1, Record::State state = Record::State::live) {
  return {registry::entry_key(server), revision, 0, state, registry::encode_entry({server})};
}

TEST(HostedTable, BoundsEachTokensEntriesAndBytes) {
  LeaseTime now;
  Table table(1, now);
  for (std::uint64_t id = 1; id <= Table::entries_per_token; ++id) table.write("many", record_of(entry("a", id)), now);
  EXPECT_TRUE(
      fails(Errc::too_large, [&] { table.write("many", record_of(entry("b", 1)), now); }, {"'many'", "20000 entries"}));
  EXPECT_TRUE(table.write("many", record_of(entry("a", 1), 2), now).changed) << "those that it has go on";

  ServiceInfo large = entry("c", 0);
  large.labels["long"] = std::string(15'000, 'x');
  const auto fill = [&] {
    while (++large.server_id < 3000) table.write("large", record_of(large), now);
  };
  EXPECT_TRUE(fails(Errc::too_large, fill, {"'large'", "32 MiB"}));
  EXPECT_GT(large.server_id, 2000U);

  for (int step = 0; step < 2; ++step) table.expire(now += registry::lease_time);
  EXPECT_EQ(table.live(), 0U);
  EXPECT_TRUE(table.write("many", record_of(entry("b", 1)), now).changed);
}

TEST(HostedTable, KeepsAnEntryForItsLeaseAndNeverUndoesAWithdrawal) {
  const LeaseTime start;
  Table table(1, start);
  table.write("", record_of(entry("a", 1)), start);
  EXPECT_FALSE(table.write("", record_of(entry("a", 1)), start + 5s).changed);
  EXPECT_TRUE(table.expire(start + 14s).empty());
  EXPECT_EQ(table.expire(start + 15s).size(), 1U);
  EXPECT_TRUE(table.write("", record_of(entry("a", 1)), start + 16s).changed);
  table.write("", record_of(entry("a", 1), 2, Record::State::withdrawn), start + 16s);
  EXPECT_FALSE(table.write("", record_of(entry("a", 1)), start + 17s).changed);
  EXPECT_EQ(table.live(), 0U);

  Record other_key = record_of(entry("a", 2));
  other_key.key = registry::entry_key(entry("b", 2));
  EXPECT_TRUE(fails(Errc::protocol, [&] { table.write("", other_key, start); }));
}

RC_GTEST_PROP(HostedTable, GivesChangesThatAddUpToTheWholeList, (const std::vector<std::uint8_t>& steps)) {
  LeaseTime now;
  Table table(1, now);
  const auto catch_up = [&](registry::hosted::Mirror& mirror) {
    std::string records;
    const registry::hosted::Summary summary = table.read({"a", mirror.position()}, now, records);
    mirror.apply(summary, records);
    const std::array<const registry::hosted::Mirror*, 1> answers{&mirror};
    return registry::hosted::Merger().merge(answers);
  };
  registry::hosted::Mirror follower;
  std::uint64_t revision = 0;
  for (const unsigned step : steps) {
    ServiceInfo server = entry(step / 8 % 2 == 0 ? "a" : "b", 1 + step / 16 % 3);
    server.labels["revision"] = std::to_string(++revision);
    if (step % 8 < 4)
      table.write("", record_of(server, revision, step % 8 == 0 ? Record::State::withdrawn : Record::State::live), now);
    if (step % 8 == 4 || step % 8 == 5) table.expire(now += 1s * (step / 16));
    if (step % 8 < 6) continue;
    registry::hosted::Mirror newcomer;
    RC_ASSERT(catch_up(follower) == catch_up(newcomer));
  }
}

}  // namespace
}  // namespace longarm::stage
