// A server within its process: descriptors, memory and forks.

#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>
#include <longarm/log.hpp>

#include "base/host.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

Server started_server() {
  Server server({.listen = {own_loopback() + ":0"}, .threads = 1, .max_clients = 8});
  server.start();
  return server;
}

TEST(HostShare, RegionsOutnumberDescriptorsAndMappings) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &before), 0);
  const rlimit lowered{256, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  const auto restore = [](const rlimit* limit) { setrlimit(RLIMIT_NOFILE, limit); };
  const std::unique_ptr<const rlimit, decltype(restore)> restorer(&before);
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  };

  Server server = started_server();
  const auto mappings_before = mappings();
  for (std::uint64_t block = 0; block < 2000; ++block) {
    const Region region = Region::create(100);
    fill_pattern(region.bytes(), block);
    server.publish(std::to_string(block), region);
  }
  const ScratchFile file(pattern(100, 2000));
  server.publish("2000", Region::load(file.path()));
  server.publish("large", Region::create(16_MiB));
  EXPECT_LT(mappings() - mappings_before, 300);

  const Connection node = Client({.transport = Transport::automatic}).connect(server.addresses().at(0));
  for (const std::uint64_t block : {0U, 1999U, 2000U}) {
    const RemoteRegion region = node.open(std::to_string(block));
    std::vector<std::byte> bytes(100);
    region.read(0, bytes);
    EXPECT_TRUE(has_pattern(bytes, block));
    EXPECT_EQ(region.transport(), block == 0 ? Transport::local : Transport::tcp);
  }
  EXPECT_EQ(node.open("large").transport(), Transport::local);
  server.unpublish("large");
  for (int block = 0; block < 2000; ++block) server.revoke(std::to_string(block));
  server.publish("again", Region::create(1));
  EXPECT_EQ(node.open("again").transport(), Transport::local);
}

TEST(HostShare, ZeroedRegionsThatTheHostCouldNotFillGetAWarning) {
  const auto warnings_for = [](int quarters) {
    std::atomic<int> warnings = 0;
    set_log_sink(
        [&](LogLevel, std::string_view line) { warnings += line.starts_with("zeroed regions add up") ? 1 : 0; },
        LogLevel::warning);
    const std::uint64_t quarter = available_memory() / 4;
    std::vector<Region> regions;
    while (std::ssize(regions) < quarters) regions.push_back(Region::create(quarter));
    set_log_sink({});
    return warnings.load();
  };
  EXPECT_EQ(warnings_for(2), 0);
  EXPECT_EQ(warnings_for(8), 1);
  EXPECT_EQ(warnings_for(2), 0);
}

TEST(HostShare, AForkedChildIsRefusedItsParentsServerAndCalls) {
  ParkedCalls parked;
  std::optional<Server> server = started_server();
  server->handle("park", parked.handler());
  const Region region = Region::create(1);
  server->publish("data", region);
  const Client client;
  const Connection node = client.connect(server->addresses().at(0));
  Operation<Reply> pending = node.async_call("park");
  std::optional<Call> call = parked.take(client);

  const pid_t child = fork();
  if (child == 0) {
    const std::vector<std::function<void()>> uses{
        [&] { server->publish("other", region); }, [&] { server->revoke("data"); }, [&] { server->stop(); },
        [&] { (void)server->status(); },           [&] { call->reply("child"); },   [&] { call->fail("child"); }};
    const bool refused =
        std::ranges::all_of(uses, [](const auto& use) -> bool { return fails(Errc::invalid_argument, use, {"fork"}); });
    call.reset();
    server.reset();
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  call->reply("parent");
  EXPECT_EQ(pending.wait().result, "parent");
  EXPECT_EQ(node.open("data").size(), 1U);
}

}  // namespace
}  // namespace longarm::test
