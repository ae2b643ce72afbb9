// When the program's memory and code are let go of, and on which thread.

#include <future>

#include "server/wire_scene.hpp"

namespace longarm::test {
namespace {

template <class T>
constexpr bool can_wrap = requires { Region::wrap(std::declval<T>(), Access::read); };
static_assert(can_wrap<std::vector<char>&> && can_wrap<const std::string&> && can_wrap<std::span<char>> &&
              can_wrap<std::string_view> && can_wrap<Bytes> && can_wrap<Buffer>);
static_assert(!can_wrap<std::vector<char>> && !can_wrap<const std::string> && !can_wrap<std::array<char, 8>>);

class Lifetimes : public WireScene {
 protected:
  /// A started server that the test's own code is to destroy.
  std::string start_doomed() {
    doomed = std::make_unique<Server>(server_options);
    doomed->start();
    return doomed->addresses().at(0);
  }
  void destroy_doomed() {
    doomed.reset();
    *destroyed = true;
  }
  void expect_doomed_to_go(const Connection& node) {
    EXPECT_TRUE(eventually(client(), [&] { return *destroyed && !node.info().connected; }));
  }

  std::unique_ptr<Server> doomed;
  const std::shared_ptr<std::atomic<bool>> destroyed = new_flag();
};

INSTANTIATE_TEST_SUITE_P(, Lifetimes, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(Lifetimes, AnOwnerThatTheLastCloseReleasesHoldsUpNoClient) {
  server_options.threads = 1;
  std::promise<std::string> releasing;
  std::promise<void> finish;
  server().publish("data", owned_region([&releasing, finished = finish.get_future().share()] {
                     releasing.set_value(name_of_this_thread());
                     finished.wait_for(30s);
                   }));
  const std::uint64_t id = open_region({.name = "data"}).as<wire::OpenReply>().region_id;
  const std::uint64_t registered = total(server().status().devices, &DeviceStatus::registered_bytes);
  server().unpublish("data");
  close(id);
  EXPECT_EQ(releasing.get_future().get(), "longarm-free");
  EXPECT_EQ(total(server().status().devices, &DeviceStatus::registered_bytes), registered - 64);
  EXPECT_EQ(connection().call("echo", "prompt").result, "prompt");
  finish.set_value();
  server().stop();
}

TEST_P(Lifetimes, WhatAHandlerDisplacesIsFreedElsewhere) {
  std::promise<std::string> releasing;
  server().publish("data", owned_region([&] { releasing.set_value(name_of_this_thread()); }));
  server().handle("drop", [&](Call call) {
    server().unpublish("data");
    call.reply();
  });
  connection().call("drop");
  EXPECT_EQ(releasing.get_future().get(), "longarm-free");
  server().stop();
}

TEST_P(Lifetimes, StopReturnsWithEveryOwnerReleasedAndAnOwnerMayUseTheServer) {
  std::atomic<int> released = 0;
  for (const char* name : {"named", "held"}) {
    server().publish(name, owned_region([&] {
                       server().revoke("anything");
                       server().stop();
                       released += server().status().regions.empty() ? 1 : 2;
                     }));
  }
  open_region({.name = "held"});
  server().unpublish("held");
  EXPECT_EQ(released, 0);
  server().stop();
  EXPECT_GE(released, 2);
}

TEST_P(Lifetimes, RevokingARegionTakesAllItsNamesAndOnlyItsHolders) {
  const Region region = publish_pattern("a", 16);
  server().publish("b", region);
  publish_pattern("other", 16);
  const std::uint64_t id = open_region({.name = "b"}).as<wire::OpenReply>().region_id;
  const RemoteRegion other = connection().open("other");
  EXPECT_TRUE(server().revoke(region));
  EXPECT_FALSE(server().revoke(region));
  EXPECT_FALSE(rogue.hear());
  EXPECT_EQ(connection().list().size(), 1U);
  EXPECT_EQ(server().status().counters.connections_accepted, 2U);
  server().publish("a", region);
  EXPECT_NE(connection().open("a").info().id, id);
}

TEST_P(Lifetimes, AHeldRegionIsShownWithItsHolders) {
  publish_zeros("data", 16);
  const RemoteRegion old = connection().open("data");
  EXPECT_TRUE(server().status().held.empty());
  publish_zeros("data", 32);
  const ServerStatus status = connection().server_status();
  ASSERT_EQ(status.held.size(), 1U);
  EXPECT_EQ(status.held[0].region.id, old.info().id);
  EXPECT_EQ(status.held[0].holders, std::vector{status.clients.at(0).peer});
}

TEST_P(Lifetimes, AHandlerMayDestroyItsServer) {
  for (const bool blocking : {false, true}) {
    *destroyed = false;
    const Connection node = client().connect(start_doomed());
    const auto released = new_flag();
    doomed->publish("data", owned_region(released));
    const RemoteRegion data = node.open("data");
    doomed->handle("quit",
                   [this](Call call) {
                     call.reply("bye");
                     destroy_doomed();
                   },
                   {.blocking = blocking});
    EXPECT_NO_THROW(EXPECT_EQ(node.call("quit").result, "bye"));
    expect_doomed_to_go(node);
    EXPECT_TRUE(eventually([&] { return released->load(); }));
    // Its last thread ends a moment later, and the device must outlive that.
    if (strict) {
      EXPECT_TRUE(eventually([&] { return strict->census().set_up_objects == 0 && strict->census().devices <= 1; }));
    }
  }
}

TEST_P(Lifetimes, AnOwnerMayDestroyItsServer) {
  for (const bool held : {false, true}) {
    *destroyed = false;
    const Connection node = client().connect(start_doomed());
    doomed->publish("data", owned_region([this] { destroy_doomed(); }));
    std::optional<RemoteRegion> data;
    if (held) data = node.open("data");
    doomed->unpublish("data");
    data.reset();
    expect_doomed_to_go(node);
  }
}

}  // namespace
}  // namespace longarm::test
