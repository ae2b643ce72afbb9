// What takes seconds to show: idleness, peers that fall silent, and links that are cut.

#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include "base/settings.hpp"
#include "faults/rogue.hpp"
#include "support/process.hpp"
#include "support/relay.hpp"
#include "support/scene.hpp"
#include "support/shell.hpp"

namespace longarm::test {
namespace {

/// The promise is 10 s. The rest is for a busy machine.
constexpr Duration liveness_limit = 10s + 1500ms;

LONGARM_SCENES(Idleness, media({Medium::tcp}));

TEST_P(Idleness, CostsUnderAHundredthOfACoreAndDropsNobody) {
  const Child server = Child::server(server_options.listen.at(0), carrier());
  const Connection sleeper = Client(client_options).connect(server.address());
  const RemoteRegion data = sleeper.open("data");
  auto unanswered = sleeper.async_call("park", {}, {.timeout = 1h});
  const Connection waiter = client().connect(server.address());
  run_for(client(), 200ms);

  const auto server_before = processor_time(server.pid());
  const auto client_before = processor_time(getpid());
  EXPECT_TRUE(fails(Errc::timed_out, [&] { waiter.call("park", {}, {.timeout = 13s}); }));
  EXPECT_LT(processor_time(server.pid()) - server_before, 130ms);
  EXPECT_LT(processor_time(getpid()) - client_before, 130ms);

  const Bytes into = memory(64, false);
  data.read(0, into);
  EXPECT_TRUE(has_pattern(into));
  EXPECT_FALSE(unanswered.done());
  EXPECT_EQ(sleeper.server_status().counters.connections_accepted, 2U);
}

/// The first frame of iWARP, as a client with no token sends it.
std::string mpa_request() {
  const std::string hello = wire::Hello().encode();
  return "MPA ID Req Frame\x10\x02" + std::string{0, static_cast<char>(hello.size() + 4), 0, 1, 0, 1} + hello;
}

/// Reads until the peer hangs up, or says that it didn't.
bool is_hung_up(const Descriptor& socket, TimePoint deadline) {
  std::array<char, 4096> ignored{};
  pollfd watched{socket.get(), POLLIN, 0};
  while (Clock::now() < deadline) {
    if (poll(&watched, 1, 100) == 1 && recv(socket.get(), ignored.data(), ignored.size(), 0) <= 0) return true;
  }
  return false;
}

TEST(Strangers, ThoseWhoNeverFinishTheHandshakeTakeNoPlaceAndAreDropped) {
  const Child server = Child::server("127.0.0.1:0", Transport::tcp, 0, {}, 2);
  const std::uint64_t descriptors = open_descriptors(server.pid());
  std::vector<Descriptor> strangers;
  for (std::size_t length = 0; length < mpa_request().size(); ++length) {
    ASSERT_TRUE(send_all(strangers.emplace_back(dial(server.address())), mpa_request().substr(0, length)));
  }
  const TimePoint deadline = Clock::now() + liveness_limit;
  EXPECT_EQ(open(server.address() + "/data", {.transport = Transport::tcp, .timeout = 3s}).size(), child_region_size);
  for (const Descriptor& stranger : strangers) ASSERT_TRUE(is_hung_up(stranger, deadline));
  EXPECT_TRUE(eventually([&] { return open_descriptors(server.pid()) == descriptors; }));
}

TEST(Strangers, GarbageIsDroppedAndHalfAFrameHoldsNobodyUp) {
  const Child server = Child::server("127.0.0.1:0", Transport::tcp);
  const Connection node = Client({.transport = Transport::tcp}).connect(server.address());
  const auto admitted = [&] {
    Descriptor socket = dial(server.address());
    std::array<char, 512> reply{};
    EXPECT_TRUE(send_all(socket, mpa_request()));
    EXPECT_GT(recv(socket.get(), reply.data(), reply.size(), 0), 20);
    return socket;
  };
  // A Send of 1,000 bytes, of which 10 come.
  const Descriptor halfway = admitted();
  send_all(halfway, std::array<std::uint8_t, 30>{0x03, 0xfa, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});
  ASSERT_EQ(node.server_status().clients.size(), 2U);
  for (std::uint64_t round = 0; round < 40; ++round) {
    const Descriptor stranger = round % 2 == 0 ? dial(server.address()) : admitted();
    send_all(stranger, pattern(70'000, round * 100));
    EXPECT_TRUE(is_hung_up(stranger, Clock::now() + 3s)) << round;
    EXPECT_EQ(node.call("echo", "served").result, "served");
  }
}

TEST(Strangers, ThoseWhoNeverReadOrFloodFirstRequestsTakeBoundedMemory) {
  const Child server = Child::server("127.0.0.1:0", Transport::tcp);
  const RemoteRegion data = open(server.address() + "/data", {.transport = Transport::tcp});
  const std::uint64_t before = private_memory(server.pid());
  std::deque<Rogue> deaf;
  while (deaf.size() < 8) {
    const wire::OpenReply reply = deaf.emplace_back(Transport::tcp).open(server.address(), "data");
    for (int i = 0; i < 100; ++i) deaf.back().post(fabric::Opcode::read, {reply.address, 1_MiB, reply.segments[0].key});
  }
  std::vector<std::byte> bytes(child_region_size);
  data.read(0, bytes);
  EXPECT_TRUE(has_pattern(bytes));
  EXPECT_LT(private_memory(server.pid()), before + 2_MiB);

  const Child guarded = Child::server("127.0.0.1:0", Transport::tcp, 0, "a token");
  Rogue flooder(Transport::tcp);
  const auto flood = [&](std::uint64_t count) {
    wire::Hello hello{.stage = wire::Hello::Stage::first};
    for (std::uint64_t i = 0; i < count; ++i) {
      fill_pattern(hello.nonce, count + i);
      flooder.knock(guarded.address(), hello);
    }
    return private_memory(guarded.pid());
  };
  const std::uint64_t warm = flood(100);
  EXPECT_LT(flood(5000), warm + 128_KiB);
  EXPECT_EQ(open(guarded.address() + "/data", {.token = "a token"}).size(), child_region_size);
}

/// The calling thread is in a new network namespace, and so is all that it starts. The server gets another.
void cut_a_link() {
  std::optional<Child> server;
  const pid_t near_side = gettid();
  std::thread([&] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    shell(
        fmt::format("ip link add far type veth peer name near netns {} && ip address add 192.0.2.2/24 dev far && "
                    "ip link set far up && ip link set lo up",
                    near_side));
    server = Child::server("192.0.2.2:0", Transport::tcp);
  }).join();
  shell("ip address add 192.0.2.1/24 dev near && ip link set near up");

  const Client client({.transport = Transport::tcp, .timeout = 1h});
  const std::uint64_t descriptors = open_descriptors(server.value().pid());
  const std::array nodes{client.connect(server->address()), client.connect(server->address()),
                         client.connect(server->address())};
  const RemoteRegion data = nodes[0].open("data");
  const RemoteRegion scratch = nodes[1].open("scratch");
  auto waiting = nodes[2].async_call("park");
  run_for(client, 100ms);

  shell(
      "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }; "
      "add chain inet cut out { type filter hook output priority 0; policy drop; }'");
  const TimePoint cut = Clock::now();
  std::vector<std::byte> bytes(child_region_size);
  const auto written = pattern(child_region_size);
  auto reading = data.async_read(0, bytes);
  auto writing = scratch.async_write(0, written);
  ASSERT_TRUE(eventually(
      client, [&] { return reading.done() && writing.done() && waiting.done(); }, liveness_limit))
      << reading.done() << writing.done() << waiting.done();
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { reading.wait(); }));
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { writing.wait(); }));
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { waiting.wait(); }));
  EXPECT_TRUE(eventually([&] { return open_descriptors(server->pid()) == descriptors; },
                         std::chrono::ceil<Duration>(cut + liveness_limit - Clock::now())))
      << "the server keeps dead clients";

  shell("nft delete table inet cut");
  data.read(0, bytes, {.timeout = 15s});
  EXPECT_TRUE(has_pattern(bytes));
}

TEST(CutLink, BothEndsNoticeWithinTenSecondsAndHandlesWorkAfterwards) {
  bool isolated = false;
  std::thread([&] {
    isolated = unshare(CLONE_NEWNET) == 0;
    if (isolated) {
      EXPECT_NO_THROW(cut_a_link());
    }
  }).join();
  if (!isolated && environment("CI") != "true") GTEST_SKIP() << "it needs a network namespace: run it by `unshare -r`";
  EXPECT_TRUE(isolated);
}

}  // namespace
}  // namespace longarm::test
