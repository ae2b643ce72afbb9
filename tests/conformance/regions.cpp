#include <atomic>
#include <set>
#include <thread>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Regions, media());

std::vector<std::byte> first_bytes(const RemoteRegion& region) {
  std::vector<std::byte> bytes(16);
  region.read(0, bytes);
  return bytes;
}

TEST_P(Regions, ALoadedFileIsAReadOnlyCopyWithADigest) {
  const ScratchFile file(pattern(70'001));
  const Region region = Region::load(file.path());
  std::filesystem::resize_file(file.path(), 1);
  server().publish("file", region);

  const RemoteRegion remote = connection().open("file");
  EXPECT_EQ(remote.info().name, "file");
  EXPECT_EQ(remote.info().access, Access::read);
  EXPECT_EQ(remote.info().digest, region.digest());
  EXPECT_EQ(region.digest().size(), 32U);
  EXPECT_NE(region.digest(), Region::load(file.path()).digest());
  std::vector<std::byte> bytes(remote.size());
  remote.read(0, bytes);
  EXPECT_EQ(bytes.size(), 70'001U);
  EXPECT_TRUE(has_pattern(bytes));
}

TEST_P(Regions, WritingALoadedRegionLeavesItsFileAlone) {
  const ScratchFile file("original");
  const Region region = Region::load(file.path(), Access::read_write);
  server().publish("file", region);
  connection().open("file").write(0, "changed!");
  EXPECT_EQ(ConstBytes(region.bytes()).text(), "changed!");
  EXPECT_EQ(file.contents(), "original");
  EXPECT_EQ(region.digest(), "");
}

TEST_P(Regions, WhatCannotBeARegionIsRefusedWithItsCause) {
  static constexpr std::array<char, 8> constant{};
  EXPECT_TRUE(fails(Errc::not_found, [] { Region::load("/no/such/file"); }, {"/no/such/file"}));
  EXPECT_TRUE(fails({Errc::invalid_argument, Errc::system}, [] { Region::load("/"); }, {"directory"}));
  EXPECT_TRUE(fails(Errc::host_limit, [] { Region::create(1ULL << 50U); }, {"available"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Region::wrap(constant, Access::read_write); }));
}

TEST_P(Regions, WrappedMemoryIsServedInPlaceButNeverByLocal) {
  only_host_memory();
  static constexpr std::array<char, 20> constant{"in read-only memory"};
  server_options.limits.max_mr_size = 16_KiB;
  const Bytes own = memory(50'000, false).subspan(1001);
  server().publish("own", Region::wrap(own, Access::read_write));
  server().publish("constant", Region::wrap(constant, Access::read));
  if (is_local()) {
    EXPECT_TRUE(fails(Errc::no_device, [&] { (void)connection().open("own"); }, {"local"}));
    return;
  }
  connection().open("own").write(0, pattern(own.size()));
  EXPECT_TRUE(has_pattern(own));
  EXPECT_EQ(ConstBytes(first_bytes(connection().open("constant"))).text(), "in read-only mem");
}

TEST_P(Regions, NamesAreUtf8OfUpTo255BytesAndListedInOrder) {
  const std::vector<std::string> names{" ", "a/b/c", "größe 尺寸", std::string(255, 'n')};
  for (std::size_t i = names.size(); i-- > 0;) publish_zeros(names[i], i + 1);
  for (const std::string& bad : {std::string(), std::string(256, 'n'), std::string("\xff"), std::string("a\0b", 3)}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { publish_zeros(bad, 1); }));
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)connection().open(bad); }));
  }
  const std::vector<RegionInfo> listed = connection().list();
  ASSERT_EQ(listed.size(), names.size());
  for (std::size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(listed[i].name, names[i]);
    EXPECT_EQ(listed[i].size, i + 1);
    EXPECT_EQ(listed[i].id, connection().open(names[i]).info().id);
  }
}

TEST_P(Regions, AListMayBeFarLongerThanAMessage) {
  const Region region = Region::create(1);
  for (int i = 1000; i < 1400; ++i) server().publish(std::string(240, 'x') + std::to_string(i), region);
  const std::vector<RegionInfo> listed = connection().list();
  ASSERT_EQ(listed.size(), 400U);
  EXPECT_TRUE(listed.back().name.ends_with("1399"));
  EXPECT_EQ(connection().server_status().regions.size(), 400U);
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connection().open("other"); }));
}

TEST_P(Regions, AReportThatIsCancelledBetweenItsTriesSaysSo) {
  const Region region = Region::create(1);
  for (int i = 0; i < 20; ++i) server().publish(std::string(240, 'x') + std::to_string(i), region);
  for (int polls = 0; polls < 8; ++polls) {
    Operation<ServerStatus> asking = connection().async_server_status();
    for (int i = 0; i < polls; ++i) {
      client().wait(0ms);
      std::this_thread::sleep_for(2ms);
    }
    asking.cancel();
    const Result<ServerStatus> result = asking.result();
    ASSERT_TRUE(result.ok() || result.error().errc() == Errc::cancelled) << result.error().what();
  }
}

TEST_P(Regions, AnUnknownNameFailsAtOnceAndNamesThoseThatExist) {
  publish_zeros("weights", 1);
  publish_zeros("scratch", 1);
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connection().open("wieghts"); }, {"wieghts", "weights", "scratch"}));
  EXPECT_TRUE(fails(Errc::not_found, [&] { server().unpublish("wieghts"); }, {"wieghts"}));
  EXPECT_FALSE(server().revoke("wieghts"));
}

TEST_P(Regions, OpenCanWaitForANameWithoutHoldingUpTheConnection) {
  publish_pattern("early", 16);
  std::vector<Operation<RemoteRegion>> waiting(5);
  for (auto& opening : waiting) opening = connection().async_open("late", {.wait = true});
  EXPECT_TRUE(has_pattern(first_bytes(connection().open("early"))));
  EXPECT_EQ(connection().call("echo", "hello").result, "hello");
  EXPECT_TRUE(
      fails(Errc::timed_out, [&] { (void)connection().open("never", {.wait = true, .timeout = 30ms}); }, {"never"}));
  EXPECT_FALSE(waiting[0].done());
  publish_pattern("late", 16);
  for (auto& opening : waiting) EXPECT_TRUE(has_pattern(first_bytes(opening.wait())));
}

TEST_P(Regions, RegionsPublishedBeforeTheStartAreServed) {
  Server early(server_options);
  const Region region = Region::create(16);
  fill_pattern(region.bytes());
  early.publish("a/b", region);
  early.publish("withdrawn", Region::create(1));
  early.revoke("withdrawn");
  EXPECT_TRUE(early.addresses().empty());
  early.start();
  EXPECT_TRUE(has_pattern(first_bytes(open(early.addresses().at(0) + "/a/b", client_options))));
  EXPECT_EQ(early.status().regions.size(), 1U);
}

TEST_P(Regions, ThoseWhoHaveARegionOpenKeepItWhenItsNameMovesOrGoes) {
  publish_pattern("data", 16);
  const RemoteRegion first = connection().open("data");
  publish_zeros("data", 32);
  const RemoteRegion second = connection().open("data");
  EXPECT_NE(first.info().id, second.info().id);
  EXPECT_EQ(second.size(), 32U);
  server().unpublish("data");
  EXPECT_TRUE(fails(Errc::not_found, [&] { (void)connection().open("data"); }));
  EXPECT_TRUE(connection().list().empty());
  EXPECT_TRUE(has_pattern(first_bytes(first)));
  EXPECT_TRUE(is_zero(first_bytes(second)));
}

TEST_P(Regions, TheLastCloseFreesARegionThatHasNoName) {
  const auto registered = [&] { return total(server().status().devices, &DeviceStatus::registered_bytes); };
  connection();
  const std::uint64_t before = registered();
  publish_pattern("data", 1_MiB);
  std::optional<RemoteRegion> first = connection().open("data");
  std::optional<RemoteRegion> second = connection().open("data");
  std::optional<RemoteRegion> elsewhere = open(address() + "/data", client_options);
  server().unpublish("data");
  first.reset();
  elsewhere.reset();
  connection().call("echo");
  EXPECT_TRUE(has_pattern(first_bytes(*second)));
  second.reset();
  EXPECT_TRUE(eventually(client(), [&] { return registered() < before + 1_MiB; }));
}

TEST_P(Regions, AReaderSeesOneWholeVersionWhileTheNameKeepsMoving) {
  const auto publish = [&](std::uint64_t version) {
    const Region region = Region::create(8_KiB + version, Access::read);
    fill_pattern(region.bytes(), version);
    server().publish("data", region);
  };
  std::atomic<std::uint64_t> latest = 0;
  publish(latest);
  const std::jthread publisher([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
      publish(latest + 1);
      ++latest;
    }
  });
  std::uint64_t least = 0;
  for (int i = 0; i < 30; ++i) {
    const RemoteRegion data = connection().open("data");
    const std::uint64_t version = data.size() - 8_KiB;
    ASSERT_GE(version, least) << "the open gave a version that had been replaced";
    std::vector<std::byte> bytes(data.size());
    data.read(0, Bytes(bytes).first(4_KiB));
    least = version + 2;  // The name moves, and the memory could be reused, between the two halves.
    ASSERT_TRUE(eventually(client(), [&] { return latest >= least; }));
    data.read(4_KiB, Bytes(bytes).subspan(4_KiB));
    ASSERT_TRUE(has_pattern(bytes, version));
  }
}

TEST_P(Regions, ClientsAddNothingToADeviceButTheirQueuePairs) {
  server_options.threads = 1;
  publish_pattern("data", 1_MiB);
  std::vector<RemoteRegion> readers{connection().open("data")};
  const auto one = server().status().devices;
  for (int i = 0; i < 7; ++i) readers.push_back(client().connect(address()).open("data"));
  for (const RemoteRegion& reader : readers) EXPECT_TRUE(has_pattern(first_bytes(reader)));
  const auto eight = server().status().devices;
  EXPECT_EQ(used(eight, &DeviceStatus::queue_pairs), 8U);
  for (const auto resource :
       {&DeviceStatus::registrations, &DeviceStatus::completion_queues, &DeviceStatus::shared_receive_queues}) {
    EXPECT_EQ(used(eight, resource), used(one, resource));
  }
}

TEST_P(Regions, ARevokedHandleIsStaleAndNeverReachesWhatTakesItsKey) {
  const Bytes into = memory(16, true);
  publish_zeros("data", 4096);
  const RemoteRegion old = connection().open("data");
  server().revoke("data");
  const Region next = publish_pattern("data", 4096, Access::read_write);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { old.write(0, into); }));
  EXPECT_TRUE(fails(Errc::stale, [&] { old.read(0, into); }, {"data"}));
  EXPECT_TRUE(old.info().on_gpu || fails(Errc::stale, [&] { old.fetch_add(0, 1); }));
  EXPECT_TRUE(has_pattern(next.bytes()));
  EXPECT_TRUE(has_pattern(first_bytes(connection().open("data"))));
}

TEST_P(Regions, AReadAfterRevokeGetsNoneOfItsBytes) {
  const Region kept = publish_pattern("secret", 64);
  const RemoteRegion secret = connection().open("secret");
  const Bytes bytes = memory(64, true);
  server().revoke("secret");
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { secret.read(0, bytes); }));
  EXPECT_TRUE(is_zero(bytes));
}

TEST_P(Regions, RevokeReachesEveryRegionThatHadTheNameAndNoOther) {
  publish_pattern("other", 16);
  const Connection bystander = client().connect(address());
  const RemoteRegion undisturbed = bystander.open("other");
  auto call = bystander.async_call("park");
  Call running = parked.take(client());

  const RemoteRegion other = connection().open("other");
  publish_zeros("data", 16);
  const RemoteRegion replaced = connection().open("data");
  publish_zeros("data", 16);
  const RemoteRegion unpublished = connection().open("data");
  server().unpublish("data");
  EXPECT_TRUE(server().revoke("data"));

  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { first_bytes(replaced); }));
  EXPECT_TRUE(fails(Errc::stale, [&] { first_bytes(unpublished); }));
  EXPECT_TRUE(has_pattern(first_bytes(other)));
  EXPECT_TRUE(has_pattern(first_bytes(undisturbed)));
  running.reply("still here");
  EXPECT_EQ(call.wait().result, "still here");
}

TEST_P(Regions, NoWriteLandsAfterRevokeReturns) {
  if (is_local()) GTEST_SKIP() << "a mapping can't be taken back from a copy that has begun";
  const Region region = publish_zeros("data", 256_KiB);
  const RemoteRegion data = connection().open("data");
  const Bytes source = memory(256_KiB, true);
  fill_pattern(source);
  data.write(0, source);
  {
    const std::jthread revoker([&] {
      server().revoke("data");
      fill_pattern(region.bytes(), 1);
    });
    EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] {
      for (const TimePoint end = Clock::now() + 15s; Clock::now() < end;) data.write(0, source);
    }));
  }
  run_for(client(), 10ms);
  EXPECT_TRUE(has_pattern(region.bytes(), 1));
}

TEST_P(Regions, ARegionThatTheDeviceCannotHoldIsRefusedByPublish) {
  only_host_memory();
  server_options.limits = {.max_mr = 200, .max_mr_size = 64_KiB};
  publish_pattern("data", 16);
  EXPECT_TRUE(fails(Errc::device_limit, [&] { publish_zeros("data", 16_MiB); }, {"max_mr"}));
  EXPECT_TRUE(has_pattern(first_bytes(connection().open("data"))));
  publish_zeros("smaller", 1_MiB);
}

TEST_P(Regions, AtomicsGiveTheValueThatWasThere) {
  only_host_memory();
  const Region region = publish_zeros("counters", 24);
  const RemoteRegion counters = connection().open("counters");
  EXPECT_EQ(counters.fetch_add(16, 5), 0U);
  EXPECT_EQ(counters.fetch_add(16, UINT64_MAX), 5U);
  EXPECT_EQ(counters.compare_exchange(16, 3, 100), 4U);
  EXPECT_EQ(counters.compare_exchange(16, 4, 1ULL << 40U), 4U);
  EXPECT_EQ(std::atomic_ref(*reinterpret_cast<std::uint64_t*>(region.bytes().data() + 16)).load(), 1ULL << 40U);
  EXPECT_TRUE(is_zero(region.bytes().first(16)));
}

TEST_P(Regions, AnAtomicNeedsEightAlignedWritableBytes) {
  only_host_memory();
  publish_zeros("counters", 20);
  publish_pattern("constants", 16);
  const RemoteRegion counters = connection().open("counters");
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { counters.fetch_add(4, 1); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { counters.fetch_add(16, 1); }));
  EXPECT_TRUE(fails(Errc::out_of_range, [&] { counters.compare_exchange(UINT64_MAX - 7, 0, 1); }));
  EXPECT_TRUE(fails(Errc::access_denied, [&] { connection().open("constants").fetch_add(0, 1); }));
}

TEST_P(Regions, ClientsOfEveryTransportAndTheServerAddToOneCounterExactly) {
  only_host_memory();
  server_options.transport = Transport::automatic;
  const Region region = publish_zeros("counter", 8);
  const std::atomic_ref counter(*reinterpret_cast<std::uint64_t*>(region.bytes().data()));
  std::uint64_t own_additions = 0;
  {
    const std::jthread own([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(100us)) {
        for (int i = 0; i < 100; ++i, ++own_additions) ++counter;
      }
    });
    std::vector<std::jthread> adders;
    for (const Transport transport : {carrier(), carrier(), Transport::local, Transport::tcp}) {
      adders.emplace_back([location = address() + "/counter", transport] {
        const RemoteRegion remote = open(location, {.transport = transport});
        std::vector<Operation<std::uint64_t>> additions(100);
        for (auto& addition : additions) addition = remote.async_fetch_add(0, 1);
        std::set<std::uint64_t> seen;
        for (auto& addition : additions) seen.insert(addition.wait());
        EXPECT_EQ(seen.size(), 100U);
      });
    }
  }
  EXPECT_EQ(counter.load(), 400 + own_additions);
}

}  // namespace
}  // namespace longarm::test
