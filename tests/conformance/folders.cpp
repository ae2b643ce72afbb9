// Folders, and waiting for a name to move on.

#include <thread>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Folders, media());

/// A folder in which each region holds the version's number.
std::map<std::string, Region> version_of(std::uint64_t number,
                                         std::initializer_list<const char*> names = {"a", "sub/b"}) {
  std::map<std::string, Region> regions;
  for (const char* name : names) {
    const Region region = Region::create(sizeof number, Access::read);
    std::memcpy(region.bytes().data(), &number, sizeof number);
    regions.emplace(name, region);
  }
  return regions;
}

std::uint64_t number_in(const RemoteRegion& region) {
  std::uint64_t number = 0;
  region.read(0, {&number, sizeof number});
  return number;
}

TEST_P(Folders, AWrongNameIsToldWhatIsBesideIt) {
  server().publish_folder("models", version_of(1, {"bert/.cache/a", "bert/b", "gpt2/c", "notes"}));
  for (const char* name : {"models/gtp2", "models/gtp2/deep/c"}) {
    EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connection().open(name); },
                      {"has 'models/bert/', 'models/gpt2/', 'models/notes'"}));
  }
}

TEST_P(Folders, AnOpenFolderKeepsItsVersionUntilItIsClosed) {
  server().publish_folder("w", version_of(1));
  const Folder first = connection().open_folder("w/");
  server().publish_folder("w", version_of(2, {"a", "c"}));

  EXPECT_EQ(first.name(), "w");
  ASSERT_EQ(first.regions().size(), 2U);
  EXPECT_EQ(first.regions()[1].name, "sub/b");
  const RemoteRegion kept = first.open("sub/b");
  EXPECT_EQ(kept.info().name, "w/sub/b");
  EXPECT_EQ(kept.transport(), is_local() ? Transport::local : carrier());
  EXPECT_EQ(number_in(first.open("a")), 1U);
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)first.open("c"); }, {"'c'", "'sub/b'"}));

  const Folder second = connection().open_folder("w");
  EXPECT_NE(second.id(), first.id());
  EXPECT_EQ(number_in(second.open("c")), 2U);

  first.close();
  EXPECT_TRUE(fails(Errc::closed, [&] { (void)first.open("a"); }));
  EXPECT_EQ(number_in(kept), 1U);
  EXPECT_TRUE(eventually(client(), [&] { return server().status().held.size() == 1; }));
}

TEST_P(Folders, AnyPrefixIsAFolderAndAMissingOneIsNotFound) {
  publish_zeros("x/one", 8);
  publish_zeros("x/two", 8);
  publish_zeros("xy", 8);
  EXPECT_EQ(connection().open_folder("x").regions().size(), 2U);
  EXPECT_EQ(connection().open_folder("x").id(), connection().open_folder("x").id());
  EXPECT_EQ(connection().open_folder("").open("xy").size(), 8U);
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connection().open_folder("xy"); }));
}

TEST_P(Folders, NoReaderSeesAMixtureWhileVersionsKeepComing) {
  server().publish_folder("w", version_of(1));
  const std::jthread publisher([&](const std::stop_token& stop) {
    for (std::uint64_t number = 2; !stop.stop_requested(); ++number) {
      server().publish_folder("w", version_of(number));
      std::this_thread::sleep_for(2ms);
    }
  });
  std::uint64_t last = 0;
  for (int round = 0; round < 15; ++round) {
    const Folder folder = connection().open_folder("w", {.after = last});
    EXPECT_NE(std::exchange(last, folder.id()), folder.id());
    EXPECT_EQ(number_in(folder.open("a")), number_in(folder.open("sub/b")));
  }
}

TEST_P(Folders, ManyRegionsOpenAtOnce) {
  std::map<std::string, Region> regions;
  for (std::uint64_t index = 0; index < 40; ++index) regions.emplace(std::to_string(index), version_of(index).at("a"));
  server().publish_folder("w", regions);
  const Folder folder = connection().open_folder("w");
  std::vector<Operation<RemoteRegion>> opens;
  opens.reserve(regions.size());
  for (std::size_t index = 0; index < regions.size(); ++index)
    opens.push_back(folder.async_open(std::to_string(index)));
  for (std::size_t index = 0; index < opens.size(); ++index) EXPECT_EQ(number_in(opens[index].wait()), index);
}

TEST_P(Folders, AVersionIsHeldAgainAfterAReconnect) {
  server().publish_folder("w", version_of(1));
  publish_zeros("doomed", 8);
  const Folder folder = connection().open_folder("w");
  const RemoteRegion doomed = connection().open("doomed");
  server().revoke("doomed");
  ASSERT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));
  // Opens go out in order, so the folder is held again by the time that this has been answered twice.
  for (int round = 0; round < 2; ++round) (void)connection().open("w/a");
  server().publish_folder("w", version_of(2));
  EXPECT_EQ(number_in(folder.open("sub/b")), 1U);
}

TEST_P(Folders, AfterWaitsUntilTheNameMovesOnAndHoldsNothingUp) {
  publish_zeros("policy", 8);
  const RemoteRegion old = connection().open("policy");
  EXPECT_TRUE(fails(Errc::timed_out,
                    [&] { (void)connection().open("policy", {.timeout = 50ms, .after = old.info().id}); },
                    {"waiting for region 'policy'"}));

  // More waiters than a connection has credits.
  std::vector<Operation<RemoteRegion>> waiters;
  waiters.reserve(70);
  for (int index = 0; index < 70; ++index)
    waiters.push_back(connection().async_open("policy", {.after = old.info().id}));
  Operation<Folder> elsewhere = connection().async_open_folder("later", {.wait = true});
  EXPECT_EQ(connection().call("echo", "meanwhile").result, "meanwhile");
  (void)connection().open("policy");
  EXPECT_TRUE(std::ranges::none_of(waiters, &Operation<RemoteRegion>::done));

  publish_zeros("policy", 16);
  for (Operation<RemoteRegion>& waiter : waiters) EXPECT_EQ(waiter.wait().size(), 16U);
  EXPECT_FALSE(elsewhere.done());
  publish_zeros("later/one", 8);
  EXPECT_EQ(elsewhere.wait().regions().at(0).name, "one");
}

TEST_P(Folders, AWaiterGoesOnWaitingAcrossARestart) {
  Operation<RemoteRegion> waiter = connection().async_open("late", {.wait = true});
  connection().call("echo");
  restart_server();
  ASSERT_TRUE(eventually(client(), [&] { return server().status().clients.size() == 1; }));
  publish_zeros("late", 8);
  EXPECT_EQ(waiter.wait().size(), 8U);
}

TEST_P(Folders, AViewIsPrivateAndOnlyLocal) {
  only_host_memory();
  const Region served = publish_pattern("r", 12_KiB);
  std::optional<RemoteRegion> region = connection().open("r");
  if (!is_local()) {
    EXPECT_TRUE(fails(Errc::not_supported, [&] { (void)region->view(); }, {"local"}));
    return;
  }
  const std::shared_ptr<std::byte> view = region->view();
  region.reset();
  EXPECT_TRUE(has_pattern({view.get(), served.size()}));
  *view = std::byte{0};
  EXPECT_TRUE(has_pattern(served.bytes()));
}

}  // namespace
}  // namespace longarm::test
