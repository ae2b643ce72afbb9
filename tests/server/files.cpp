// Regions whose files change, and digests that the program asks for.

#include <fcntl.h>

#include <fstream>
#include <thread>

#include "base/descriptor.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Files, media({Medium::tcp, Medium::local, Medium::rich_card}));

void overwrite(const std::string& path, ConstBytes bytes) {
  write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC)).get(), bytes, path);
}

TEST_P(Files, AMappedFileIsServedAndOutlivesARenameOverIt) {
  const ScratchFile file(pattern(300'001));
  const ScratchFile next("other");
  const Region region = Region::map(file.path());
  EXPECT_EQ(region.digest(), "");
  region.set_digest();
  EXPECT_EQ(region.digest(), Region::load(file.path()).digest());
  server().publish("file", region);
  const RemoteRegion remote = connection().open("file");
  std::filesystem::rename(next.path(), file.path());
  run_for(client(), 250ms);

  std::vector<std::byte> bytes(300'000);
  remote.read(1, bytes);
  EXPECT_TRUE(has_pattern(bytes, 1));
  EXPECT_EQ(remote.transport(), client_options.transport);
  EXPECT_TRUE(fails(Errc::access_denied, [&] { remote.write(0, "x"); }));
}

TEST_P(Files, AMappedFileThatChangesGivesItsReadersAnError) {
  for (const bool cut_short : {false, true}) {
    const ScratchFile file(pattern(300'000));
    const Region region = Region::map(file.path());
    server().publish("file", region);
    const RemoteRegion remote = connection().open("file");
    const Bytes bytes = memory(200'000, true);
    remote.read(100'000, bytes);
    cut_short ? std::filesystem::resize_file(file.path(), 10) : overwrite(file.path(), "new");
    const auto is_revoked = [&] { return server().status().regions.empty(); };
    // A card checks nothing, so its readers learn of the change from the server.
    if (carrier() == Transport::rdma) {
      ASSERT_TRUE(eventually(is_revoked));
      EXPECT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));
    }
    EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { remote.read(100'000, bytes); }));
    EXPECT_TRUE(eventually(is_revoked));
    EXPECT_TRUE(fails(Errc::stale, [&] { server().publish("file", region); }, {file.path()}));
    EXPECT_TRUE(fails(Errc::stale, [&] { region.set_digest(); }, {file.path()}));
  }
}

TEST_P(Files, AnExportKeepsTheDigestThatItWasPublishedWith) {
  const ScratchFile file(pattern(100));
  const Region region = Region::create(100, Access::read);
  fill_pattern(region.bytes());
  server().publish("without", region);
  region.set_digest();
  server().publish("with", region);
  EXPECT_EQ(connection().open("without").info().digest, "");
  EXPECT_EQ(connection().open("with").info().digest, Region::load(file.path()).digest());
  EXPECT_TRUE(server().revoke(region));
  EXPECT_TRUE(server().status().regions.empty());
}

TEST(RegionFiles, ADigestIsCheckedAndOnlyForReadOnlyRegions) {
  const Region region = Region::create(1, Access::read);
  region.set_digest(std::string(32, 'A'));
  EXPECT_EQ(region.digest(), std::string(32, 'a'));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { region.set_digest("abc"); }, {"32"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { region.set_digest(std::string(32, 'g')); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Region::create(1).set_digest(); }, {"Access::read"}));
}

TEST(RegionFiles, OnlyRegularFilesAreMapped) {
  EXPECT_EQ(Region::map(ScratchFile("").path()).size(), 0U);
  EXPECT_TRUE(fails(Errc::not_found, [] { Region::map("/no/such/file"); }, {"/no/such/file"}));
  EXPECT_TRUE(fails({Errc::invalid_argument, Errc::system}, [] { Region::map("/"); }, {"directory"}));
  for (const char* path : {"/dev/null", "/proc/self/status"}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { Region::map(path); }, {path, "load"}));
  }
  EXPECT_GT(Region::load("/proc/self/status").size(), 0U);
}

TEST(RegionFiles, AFileThatKeepsChangingIsNeverLoadedTorn) {
  constexpr std::size_t size = 16_MiB;
  const ScratchFile file{std::vector<std::byte>(size)};
  const Descriptor writable(::open(file.path().c_str(), O_WRONLY | O_CLOEXEC));
  // The end is written first, so in every state that the file has been in, its count is at least that at the start.
  // A copy that took the start early and the end late shows a gap of more than one.
  std::jthread writer([&](const std::stop_token& stop) {
    for (std::uint64_t count = 1; !stop.stop_requested(); ++count, std::this_thread::sleep_for(500us)) {
      for (const off_t offset : {off_t{size - sizeof count}, off_t{0}}) {
        ASSERT_EQ(pwrite(writable.get(), &count, sizeof count, offset), ssize_t{sizeof count});
      }
    }
  });
  const auto expect_whole = [](const Region& region) {
    const auto* const counts = reinterpret_cast<const std::uint64_t*>(region.bytes().data());
    EXPECT_LE(counts[size / sizeof *counts - 1] - counts[0], 1U);
  };
  // On a busy machine the writer may stand still for a whole load.
  if (const std::optional<Error> error = error_of([&] { expect_whole(Region::load(file.path())); })) {
    EXPECT_EQ(error->errc(), Errc::corrupt);
    EXPECT_NE(std::string(error->what()).find(file.path()), std::string::npos);
  }
  writer = {};
  expect_whole(Region::load(file.path()));
}

}  // namespace
}  // namespace longarm::test
