#include "registry/directory.hpp"

#include <sys/stat.h>

#include "registry/contract.hpp"
#include "registry/entry.hpp"

namespace longarm::stage {
namespace {

namespace fs = std::filesystem;

class Directory : public testing::Test {
 protected:
  /// Writes an entry as a server would have done `age` ago, and returns its file.
  std::string leave_entry(const registry::Entry& left, std::chrono::seconds age) {
    fs::create_directories(path_);
    std::string file = path_ + "/" + registry::entry_key(left.service) + ".json";
    write_file(file, registry::encode_entry(left));
    fs::last_write_time(file, fs::file_time_type::clock::now() - age);
    return file;
  }

  void expect_refused_as_default() {
    const auto own = registry::open_directory(path_, registry::Sharing::owner_only);
    EXPECT_TRUE(fails(Errc::registry, [&] { own->list("", false); }, {"mode 700"}));
    EXPECT_TRUE(fails(Errc::registry, [&] { announce(own, entry("a", 1)); }, {"LONGARM_REGISTRY"}));
  }

  Scratch scratch_;
  std::string path_ = scratch_ / "names";
  std::shared_ptr<registry::Registry> registry_ = registry::open(path_);
};

TEST_F(Directory, ListsWhatIsAnnounced) { expect_a_working_registry(scratch_ / "made/on/demand"); }

TEST_F(Directory, TheEnvironmentGivesTheDefault) {
  setenv("LONGARM_REGISTRY", (path_ + "\r\n").c_str(), 1);
  EXPECT_EQ(registry::open("")->location(), path_);
  unsetenv("LONGARM_REGISTRY");
  EXPECT_EQ(registry::open("")->location(), "/tmp/longarm-" + std::to_string(geteuid()));
}

TEST_F(Directory, TheDefaultIsMadePrivate) {
  const auto held = announce(registry::open_directory(path_, registry::Sharing::owner_only), entry("a", 1));
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_all);
}

TEST_F(Directory, ADefaultThatIsOpenToOthersIsRefused) {
  fs::create_directory(path_);
  fs::permissions(path_, fs::perms::all);
  expect_refused_as_default();
}

TEST_F(Directory, ADefaultThatIsALinkIsRefused) {
  ASSERT_EQ(mkdir((scratch_ / "elsewhere").c_str(), 0700), 0);
  fs::create_symlink(scratch_ / "elsewhere", path_);
  expect_refused_as_default();
  EXPECT_TRUE(fs::is_empty(scratch_ / "elsewhere"));
}

TEST_F(Directory, ADefaultThatAnotherUserMadeIsRefused) {
  ASSERT_EQ(mkdir(path_.c_str(), 0700), 0);
  if (chown(path_.c_str(), geteuid() + 1, -1) < 0) GTEST_SKIP() << "only root can give a directory away";
  expect_refused_as_default();
}

TEST_F(Directory, OtherUsersCanReadAnEntryWhateverTheUmask) {
  const mode_t before = umask(077);
  const auto held = announce(registry_, entry("a", 1));
  umask(before);
  EXPECT_EQ(fs::status(path_ + "/a@0000000000000001.json").permissions(), static_cast<fs::perms>(0644));
}

TEST_F(Directory, AFileInItsPlaceIsAnError) {
  write_file(path_, "");
  EXPECT_TRUE(fails(Errc::registry, [&] { announce(registry_, entry("a", 1)); }, {"Not a directory"}));
}

TEST_F(Directory, AnEntryThatIsNotRenewedExpiresAndIsLaterRemoved) {
  leave_entry({entry("a", 1)}, 5s);
  const std::string expired = leave_entry({entry("a", 2)}, 11s);
  const std::string abandoned = leave_entry({entry("a", 3)}, 24h * 31);
  leave_entry({entry("a", 4)}, -1h);
  const std::string foreign = path_ + "/mail@home.json";
  write_file(foreign, "{}");
  fs::last_write_time(foreign, fs::file_time_type::clock::now() - 24h * 31);

  EXPECT_EQ(ids_in(*registry_), Ids{1});
  EXPECT_EQ(ids_in(*registry_, "", true), (Ids{1, 2, 4})) << "an age proves nothing, since the clock may have been set";
  EXPECT_TRUE(fs::exists(expired));
  EXPECT_FALSE(fs::exists(abandoned));
  EXPECT_TRUE(fs::exists(foreign));
}

TEST_F(Directory, ANewcomerGoesBehindAHostWhoseClockIsAhead) {
  leave_entry({entry("a", 2), std::uint64_t{1} << 62U}, 0s);
  const auto held = announce(registry_, entry("a", 1));
  EXPECT_EQ(ids_in(*registry_), (Ids{2, 1}));
}

TEST_F(Directory, StrayFilesHoldNobodyUp) {
  const auto held = announce(registry_, entry("a", 1));
  ASSERT_EQ(mkfifo((path_ + "/a@0000000000000002.json").c_str(), 0600), 0);
  fs::create_symlink("/dev/zero", path_ + "/a@0000000000000003.json");
  fs::create_directory(path_ + "/a@0000000000000004.json");
  fs::resize_file(leave_entry({entry("a", 5)}, 0s), 64_GiB);
  fs::copy_file(path_ + "/a@0000000000000001.json", path_ + "/a@0000000000000006.json");
  EXPECT_EQ(ids_in(*registry_), Ids{1});
}

TEST_F(Directory, AnEntryComesBackWhenItIsLostOrHasExpired) {
  const auto held = announce(registry_, entry("a", 1));
  fs::remove_all(path_);
  ASSERT_TRUE(eventually([&] { return ids_in(*registry_) == Ids{1}; }, 15s));
  EXPECT_EQ(held->lease().term, 2U);
  fs::last_write_time(path_ + "/a@0000000000000001.2.json", fs::file_time_type::clock::now() - 1min);
  EXPECT_TRUE(eventually([&] { return ids_in(*registry_) == Ids{1}; }, 15s));
}

}  // namespace
}  // namespace longarm::stage
