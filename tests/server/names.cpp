// Features, folders and watches, as they appear on the wire.

#include <set>
#include <thread>

#include "server/names/watches.hpp"
#include "server/wire_scene.hpp"
#include "wire/reports.hpp"

namespace longarm::test {
namespace {

using wire::MessageType;

class Names : public WireScene {
 protected:
  std::uint64_t folder_id(std::string_view name) {
    return open_folder({.name = name}).as<wire::FolderReply>().folder_id;
  }

  std::vector<RegionInfo> listing_of(std::uint64_t id) {
    const Reply reply = connection().call(wire::folder_method, {&id, sizeof id}, {.output = memory(4096, false)});
    return wire::decode_regions(reply.output);
  }
  static std::vector<std::string> names_of(const std::vector<RegionInfo>& regions) {
    std::vector<std::string> names;
    names.reserve(regions.size());
    for (const RegionInfo& region : regions) names.push_back(region.name);
    return names;
  }

  /// Whether the server says that it now watches the name.
  bool watch(MessageType type, std::string_view name, std::uint64_t after = 0) {
    const Heard reply = ask(type, wire::OpenRequest{.name = name, .host = 0, .after = after, .watch = true});
    EXPECT_EQ(error_in(reply), Errc::not_found);
    return reply.as<wire::Failure>().needed == 1;
  }
  void subscribe() { EXPECT_EQ(ask(MessageType::subscribe, "").header.status, 0); }
  std::set<std::uint64_t> hear_notice() {
    const Heard notice = rogue.hear().value();
    EXPECT_EQ(notice.header.type, MessageType::notice);
    EXPECT_EQ(notice.header.id, 0U);
    const std::vector<std::uint64_t> hashes = notice.as<wire::IdList>().ids;
    return {hashes.begin(), hashes.end()};
  }
  static std::set<std::uint64_t> hashes(std::initializer_list<std::string_view> names) {
    std::set<std::uint64_t> all;
    for (const std::string_view name : names) all.insert(wire::name_hash(name));
    return all;
  }

  const Region one = Region::create(1);
  const Region two = Region::create(2);
  using Strings = std::vector<std::string>;
};

INSTANTIATE_TEST_SUITE_P(, Names, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(Names, AClientThatSendsAnUnknownRequestIsDropped) {
  EXPECT_EQ(ask(MessageType::credits, wire::Credits{.count = 1}).as<wire::Credits>().count, 1U);
  rogue.send(encoded({.type = static_cast<MessageType>(200), .id = 9}, ""));
  EXPECT_FALSE(rogue.hear());
}

TEST_P(Names, ARegionThatIsRenamedWithoutEndRemembersOnlyTheNamesThatRevokeNeeds) {
  server().publish("opened", one);
  server().publish("kept", one);
  const RemoteRegion held = connection().open("opened");
  server().unpublish("opened");
  for (int name = 0; name < 2000; ++name) {
    server().publish(std::to_string(name), one);
    server().unpublish(std::to_string(name));
  }
  EXPECT_FALSE(server().revoke("0"));
  EXPECT_TRUE(server().revoke("opened"));
  EXPECT_TRUE(server().status().regions.empty());
}

TEST_P(Names, UpdatingAFolderKeepsItsOtherRegions) {
  server().publish_folder("f", {{"a", one}, {"b", one}});
  const Folder before = connection().open_folder("f");
  server().update_folder("f", {{"b", two}, {"c", two}});
  const Folder after = connection().open_folder("f", {.after = before.id()});
  ASSERT_EQ(after.regions().size(), 3U);
  EXPECT_EQ(after.open("a").size(), 1U);
  EXPECT_EQ(after.open("b").size(), 2U);
  EXPECT_EQ(before.open("b").size(), 1U);
}

TEST_P(Names, DeepCreditsLeaveOthersTheOrdinaryOnesAndComeBack) {
  server_options.threads = 1;
  const wire::Credits all{.count = UINT32_MAX};
  EXPECT_EQ(ask(MessageType::credits, all).as<wire::Credits>().count, wire::max_credits - wire::initial_credits);
  EXPECT_EQ(ask(MessageType::credits, all).as<wire::Credits>().count, 0U);
  {
    Rogue other(carrier());
    other.knock(address());
    other.send(encoded({.type = MessageType::credits, .id = 1}, wire::Credits{.count = 30}));
    EXPECT_EQ(other.hear().value().as<wire::Credits>().count, 30U);
  }
  rogue.knock(address());
  ASSERT_TRUE(eventually([&] { return server().status().clients.size() == 1; }));
  EXPECT_EQ(ask(MessageType::credits, all).as<wire::Credits>().count, wire::max_credits - wire::initial_credits);
}

TEST_P(Names, AFolderReplacesAllUnderItsNameAndNothingBeside) {
  for (const char* name : {"w", "w.x", "w/old", "w/sub/old", "w0"}) server().publish(name, one);
  server().publish_folder("w", {{"a", one}, {"sub/b", two}});
  EXPECT_EQ(names_of(connection().list()), (Strings{"w", "w.x", "w/a", "w/sub/b", "w0"}));

  const auto reply = open_folder({.name = "w"}).as<wire::FolderReply>();
  const std::vector<RegionInfo> listed = listing_of(reply.folder_id);
  EXPECT_EQ(names_of(listed), (Strings{"a", "sub/b"}));
  EXPECT_EQ(wire::folder_id(listed), reply.folder_id);
  EXPECT_EQ(wire::encode_regions(listed).size(), reply.listing_size);
  EXPECT_EQ(names_of(listing_of(folder_id("w/sub"))), Strings{"b"});
  EXPECT_EQ(listing_of(folder_id("")).size(), 5U);
  EXPECT_EQ(server().status().counters.calls, 0U);

  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server().publish_folder("w", {{"c", one}, {"", one}}); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server().publish_folder("w", {{std::string(254, 'n'), one}}); }));
  EXPECT_EQ(folder_id("w"), reply.folder_id);
  server().publish_folder("w/", {});
  EXPECT_EQ(error_in(open_folder({.name = "w"})), Errc::not_found);
  EXPECT_EQ(error_in(open_folder({.name = "w/sub"})), Errc::not_found);
  EXPECT_EQ(names_of(listing_of(folder_id(""))), (Strings{"w", "w.x", "w0"}));
}

TEST_P(Names, AVersionThatIsHeldKeepsItsRegionsUntilItsLastClose) {
  const auto released = new_flag();
  server().publish_folder("w", {{"a", owned_region(released)}});
  const std::uint64_t old = folder_id("w");
  server().publish_folder("w", {{"a", two}});
  EXPECT_NE(folder_id("w"), old);
  EXPECT_EQ(open_folder({.region_id = old, .name{}}).as<wire::FolderReply>().folder_id, old);
  close(old);

  const std::vector<HeldRegion> held = connection().server_status().held;
  ASSERT_EQ(held.size(), 1U);
  EXPECT_EQ(held[0].region.name, "w/a");
  EXPECT_EQ(held[0].holders.size(), 1U);
  const std::uint64_t member = listing_of(old).at(0).id;
  EXPECT_EQ(open_region({.region_id = member, .name{}}).as<wire::OpenReply>().size, 64U);
  close(member);
  EXPECT_FALSE(*released);

  close(old);
  EXPECT_TRUE(eventually([&] { return released->load(); }));
  EXPECT_EQ(error_in(open_folder({.region_id = old, .name{}})), Errc::stale);
  EXPECT_TRUE(fails(Errc::stale, [&] { listing_of(old); }));
  EXPECT_TRUE(server().status().held.empty());
}

TEST_P(Names, AVersionThatIsHeldDoesNotKeepARevokedMember) {
  const auto released = new_flag();
  server().publish_folder("w", {{"a", owned_region(released)}, {"b", two}});
  const std::uint64_t old = folder_id("w");
  EXPECT_TRUE(server().revoke("w/a"));
  EXPECT_TRUE(*released);
  EXPECT_FALSE(server().revoke("w/a"));
  const std::vector<RegionInfo> listed = listing_of(old);
  ASSERT_EQ(listed.size(), 2U);
  EXPECT_EQ(error_in(open_region({.region_id = listed[0].id, .name{}})), Errc::stale);
  EXPECT_EQ(open_region({.region_id = listed[1].id, .name{}}).header.status, 0);
  EXPECT_EQ(names_of(listing_of(folder_id("w"))), Strings{"b"});
}

TEST_P(Names, AListNeverShowsAFolderHalfMoved) {
  std::array<std::map<std::string, Region>, 2> versions;
  for (int i = 0; i < 40; ++i) {
    versions[0].emplace("a" + std::to_string(i), one);
    versions[1].emplace("b" + std::to_string(i), two);
  }
  server().publish_folder("w", versions[0]);
  const std::jthread publisher([&](const std::stop_token& stop) {
    for (std::size_t turn = 1; !stop.stop_requested(); ++turn, std::this_thread::sleep_for(50us)) {
      server().publish_folder("w", versions[turn % 2]);
    }
  });
  std::uint64_t size_before = 1;
  int moves_seen = 0;
  const TimePoint end = Clock::now() + 60s;
  while (moves_seen < 20 && Clock::now() < end) {
    const std::vector<RegionInfo> listed = connection().list();
    ASSERT_EQ(listed.size(), 40U);
    ASSERT_EQ(listed.front().size, listed.back().size);
    if (std::exchange(size_before, listed.front().size) != listed.front().size) ++moves_seen;
  }
  EXPECT_EQ(moves_seen, 20);
}

TEST_P(Names, AWatchFiresOnceAndEachSubscribeAllowsOneNotice) {
  server().publish("old", one);
  const std::uint64_t id = open_region({.name = "old"}).as<wire::OpenReply>().region_id;
  EXPECT_EQ(open_region({.name = "old", .host = 0, .after = id + 1, .watch = true}).header.status, 0);
  EXPECT_EQ(open_region({.name = "old", .host = 0, .after = id}).as<wire::Failure>().needed, 0U);
  EXPECT_TRUE(watch(MessageType::open, "old", id));
  EXPECT_TRUE(watch(MessageType::open, "new"));
  subscribe();
  server().publish("unwatched", one);
  server().publish("old", one);
  server().publish("new", one);
  EXPECT_EQ(hear_notice(), hashes({"new"}));

  server().publish("new", two);
  server().publish("old", two);
  EXPECT_TRUE(watch(MessageType::open, "later"));  // Its reply is the next message.
  server().publish_folder("x", {{"later", one}});
  subscribe();
  EXPECT_EQ(hear_notice(), hashes({"old"}));
}

TEST_P(Names, EveryChangeUnderAFolderFiresItsWatch) {
  const std::vector<std::function<void()>> changes{
      [&] { server().publish("w/sub/a", one); },
      [&] { server().publish("w/b", two); },
      [&] {
        server().publish_folder("w/sub", {{"c", one}, {"d", Region::create(3)}});
      },
      [&] { server().unpublish("w/sub/c"); },
      [&] { server().revoke(two); },
      [&] { server().publish_folder("w", {}); }};
  std::uint64_t version = 0;
  for (const auto& change : changes) {
    EXPECT_TRUE(watch(MessageType::open_folder, "w", version));
    EXPECT_TRUE(watch(MessageType::open_folder, "", version == 0 ? 0 : folder_id("")));
    EXPECT_TRUE(watch(MessageType::open_folder, "w2"));
    change();
    subscribe();
    EXPECT_EQ(hear_notice(), hashes({"w/", "/"}));
    if (&change != &changes.back()) version = folder_id("w");
  }
}

TEST_P(Names, ANoticeFollowsItsRefusalAndIsNeverLost) {
  std::atomic<int> wanted = -1;
  server();
  const std::jthread publisher([&](const std::stop_token& stop) {
    for (int published = -1; !stop.stop_requested(); std::this_thread::sleep_for(20us)) {
      if (published < wanted) server().publish(std::to_string(++published), one);
    }
  });
  subscribe();
  for (int round = 0; round < 100; ++round) {
    const std::string name = std::to_string(round);
    wanted = round;
    if (open_region({.name = name, .host = 0, .watch = true}).header.status == 0) continue;
    ASSERT_EQ(hear_notice(), hashes({name}));
    subscribe();
  }
}

TEST_P(Names, WatchesAreBoundedAndNoticesComeInParts) {
  if (GetParam() != Medium::tcp) GTEST_SKIP() << "thousands of round trips, and no device has a part in the bound";
  std::map<std::string, Region> folder;
  for (std::size_t i = 0; i < detail::Watches::Watcher::most; ++i) {
    ASSERT_TRUE(watch(MessageType::open, "w/" + std::to_string(i)));
    if (i < 130) folder.emplace(std::to_string(i), one);
  }
  EXPECT_TRUE(watch(MessageType::open, "w/0"));
  EXPECT_FALSE(watch(MessageType::open, "one more"));
  server().publish_folder("w", folder);
  EXPECT_FALSE(watch(MessageType::open, "one more"));
  subscribe();
  EXPECT_EQ(hear_notice().size(), 128U);
  subscribe();
  EXPECT_EQ(hear_notice().size(), 2U);
  EXPECT_TRUE(watch(MessageType::open, "one more"));
}

}  // namespace
}  // namespace longarm::test
