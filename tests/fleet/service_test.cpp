// `Service`, and the directories that go in and out of servers.

#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

using Services = Fleet;

TEST_F(Services, ListTheirOwnServersAndKeepOneConnectionToEach) {
  const Server& first = serve({});
  Server other(named("origin-2"));
  other.start();
  const Service origin(client(), "@origin");
  const std::vector<ServiceInfo> servers = origin.servers();
  ASSERT_EQ(servers.size(), 1U);
  for (int use = 0; use < 3; ++use) EXPECT_EQ(origin.connect(servers[0]).info().server_id, first.id());
  EXPECT_EQ(first.status().counters.connections_accepted, 1U);

  serve({});
  EXPECT_EQ(origin.servers(1h).size(), 1U);
  EXPECT_EQ(origin.servers(0ms).size(), 2U);

  const Service direct(client(), first.addresses()[0]);
  EXPECT_EQ(direct.connect(direct.servers().at(0)).info().server_id, first.id());
}

TEST_F(Services, TellOfJoinsLabelsAndStopsAndOutlastAnOutage) {
  const Service origin(client(), "@origin");
  EXPECT_TRUE(fails(Errc::timed_out, [&] { (void)origin.wait_for_change({}, {50ms}); }));
  write_file(registry_, "");
  Operation<std::vector<ServiceInfo>> change = origin.async_wait_for_change({});
  EXPECT_FALSE(change.wait_for(700ms));
  std::filesystem::remove(registry_);
  Server& server = serve({});
  std::vector<ServiceInfo> servers = change.wait();
  ASSERT_EQ(servers.size(), 1U);

  server.registry_entry().set_label("zone", "a");
  servers = origin.wait_for_change(servers);
  EXPECT_EQ(servers.at(0).labels.at("zone"), "a");
  server.stop();
  EXPECT_TRUE(origin.wait_for_change(servers).empty());
}

using Directories = Fleet;

TEST_F(Directories, ArePublishedAndSynced) {
  std::filesystem::create_directories(scratch_ / "in/sub");
  write_file(scratch_ / "in/a", noise(3_MiB, 1));
  write_file(scratch_ / "in/sub/b", "b");
  Server& server = serve({});
  server.publish_directory("model", scratch_ / "in");
  SyncResult result = sync(client(), "@origin/model", scratch_ / "out");
  EXPECT_EQ(result.fetched, 2U);
  EXPECT_EQ(read_file(scratch_ / "out/a"), noise(3_MiB, 1));

  std::filesystem::remove(scratch_ / "in/sub/b");
  loaded("c").save(scratch_ / "in/c");
  server.publish_directory("model/", scratch_ / "in", {.map = true});
  result = async_sync(client(), "@origin/model/", scratch_ / "out", {.delete_others = true}).wait();
  EXPECT_EQ((std::array{result.fetched, result.unchanged, result.deleted}), (std::array<std::uint64_t, 3>{1, 1, 1}));
  EXPECT_EQ(read_file(scratch_ / "out/c"), "c");
  EXPECT_FALSE(std::filesystem::exists(scratch_ / "out/sub"));

  EXPECT_TRUE(fails(Errc::not_found, [&] { server.publish_directory("model", scratch_ / "none"); }, {"none"}));
  EXPECT_EQ(sync(client(), "@origin/model", scratch_ / "out").unchanged, 2U);
}

TEST_F(Directories, ASyncOrACopyThatWaitsCanBeCancelled) {
  Server& server = serve({});
  const Client patient = client(1h);
  Operation<SyncResult> syncing = async_sync(patient, "@origin/model", scratch_ / "out", {.wait = true});
  auto copying = async_copy_regions(patient, "@origin/model", {.wait = true});
  EXPECT_FALSE(syncing.wait_for(100ms));
  syncing.cancel();
  copying.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { syncing.wait(); }));
  EXPECT_TRUE(fails(Errc::cancelled, [&] { copying.wait(); }));

  copying = async_copy_regions(patient, "@origin/model", {.wait = true});
  server.publish("model", loaded("bytes"));
  EXPECT_EQ(ConstBytes(copying.wait().at("").bytes()).text(), "bytes");
}

}  // namespace
}  // namespace longarm::stage
