// Transfers between two network namespaces that two cables join.

#include <fcntl.h>
#include <sched.h>

#include "base/descriptor.hpp"
#include "base/thread_sanitizer.hpp"
#include "support/checks.hpp"
#include "support/relay.hpp"
#include "support/shell.hpp"

namespace longarm::test {
namespace {

/// The test's thread is the client's host. The server's threads start on the other.
class TwoHosts : public testing::Test {
 protected:
  static constexpr std::size_t size = 6_MiB;

  void SetUp() override {
    far_host_ = new_host();
    near_host_ = new_host();
    for (const int cable : {0, 1}) {
      shell(fmt::format("ip link add cable{0} type veth peer name cable{0} netns /proc/{1}/fd/{2}", cable, getpid(),
                        far_host_.get()));
      const auto plug = [&](int end) {
        shell(fmt::format("ip address add 10.7.{0}.{1}/24 dev cable{0}; ip link set cable{0} up", cable, end));
      };
      plug(1);
      on_far_host([&] { plug(2); });
    }
    fill_pattern(region.bytes());
    // The client orders the server's threads here, through sockets.
    thread_sanitizer::allow_races({region.bytes().data(), size});
  }

  void on_far_host(const std::function<void()>& step) const {
    check(setns(far_host_.get(), CLONE_NEWNET), "enter a namespace");
    step();
    check(setns(near_host_.get(), CLONE_NEWNET), "enter a namespace");
  }

  /// In both directions, with a queue that holds a whole window.
  void limit(int cable, std::string_view rate) const {
    const auto shape = [&] {
      shell(fmt::format("tc qdisc replace dev cable{} root tbf rate {} burst 16k limit 16m", cable, rate));
    };
    shape();
    on_far_host(shape);
  }
  void cut(int cable, bool broken) const {
    on_far_host([&] { shell(fmt::format("ip link set cable{} {}", cable, broken ? "down" : "up")); });
  }

  void connect(unsigned max_clients = 16) {
    on_far_host([&] {
      server.emplace(ServerOptions{.listen = {"0.0.0.0:7471"},
                                   .token = options.token,
                                   .allow_anyone = true,
                                   .threads = 2,
                                   .max_clients = max_clients,
                                   .encrypt = server_encrypts});
      server->publish("data", region);
      server->start();
    });
    client.emplace(options);
    connection = client->connect("10.7.0.2", {.timeout = 15s});
    remote = connection->open("data", {.timeout = 15s});
  }
  [[nodiscard]] std::uint64_t carried(int cable) const {
    std::uint64_t bytes = 0;
    for (const LinkInfo& link : connection->info().links)
      bytes += link.address == fmt::format("10.7.{}.2:7471", cable) ? link.bytes : 0;
    return bytes;
  }
  void read_until_both_carry() {
    const std::array before{carried(0), carried(1)};
    ASSERT_TRUE(eventually([&] {
      remote->read(0, buffer, {.timeout = 15s});
      return carried(0) > before[0] && carried(1) > before[1];
    }));
    clear(buffer);
  }
  void run_until_it_carries(int cable) const {
    ASSERT_TRUE(eventually(*client, [&, before = carried(cable)] { return carried(cable) > before; }));
  }

  ClientOptions options{.timeout = 15s, .streams = 1};
  Encrypt server_encrypts = Encrypt::automatic;
  Region region = Region::create(size);
  std::vector<std::byte> buffer = std::vector<std::byte>(size);
  std::optional<Server> server;
  std::optional<Client> client;
  std::optional<Connection> connection;
  std::optional<RemoteRegion> remote;

 private:
  static Descriptor new_host() {
    check(unshare(CLONE_NEWNET), "make a network namespace, which needs `unshare --map-root-user`");
    shell("ip link set lo up");
    return Descriptor(check(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "open a namespace"));
  }

  Descriptor far_host_;
  Descriptor near_host_;
};

TEST_F(TwoHosts, TheFirstLargeReadUsesBothCablesAndSmallOnesKeepToOne) {
  for (const int cable : {0, 1}) limit(cable, "100mbit");
  connect();
  for (int count = 0; count < 100; ++count) remote->read(0, Bytes(buffer).first(64_KiB));
  EXPECT_EQ(server->status().clients.size(), 1U);
  remote->read(0, buffer);
  EXPECT_TRUE(has_pattern(buffer));
  EXPECT_GT(carried(1), 0U);
  EXPECT_EQ(carried(0) + carried(1), size);
}

TEST_F(TwoHosts, EveryShapeOfTransferIsSpread) {
  for (const int cable : {0, 1}) limit(cable, "400mbit");
  options.shared = true;
  options.streams = 2;
  connect();
  read_until_both_carry();
  const auto spread = [&](const std::function<void()>& transfer) {
    const std::uint64_t before = carried(1);
    transfer();
    return carried(1) > before;
  };
  EXPECT_TRUE(spread([&] { remote->write(0, pattern(size, 3)); }));
  EXPECT_TRUE(has_pattern(region.bytes(), 3));

  std::vector<Extent> backwards;
  for (std::size_t end = size; end > 0; end -= 3_KiB)
    backwards.push_back({end - 3_KiB, Bytes(buffer).subspan(end - 3_KiB, 3_KiB)});
  EXPECT_TRUE(spread([&] { remote->read_many(backwards); }));
  EXPECT_TRUE(has_pattern(buffer, 3));

  const Bytes half = Bytes(buffer).first(size / 2);
  EXPECT_TRUE(spread([&] { remote->read_strided(0, {{size / 2_KiB, 2_KiB}}, half); }));
  for (std::size_t row = 0; row < size / 2_KiB; ++row)
    ASSERT_TRUE(has_pattern(half.subspan(row * 1_KiB, 1_KiB), 3 + row * 2_KiB));
  EXPECT_EQ(connection->info().links.size(), 4U);
}

TEST_F(TwoHosts, TheFasterCableCarriesMore) {
  limit(0, "10mbit");
  limit(1, "100mbit");
  connect();
  read_until_both_carry();
  const std::array before{carried(0), carried(1)};
  remote->read(0, buffer);
  EXPECT_GT(carried(1) - before[1], 2 * (carried(0) - before[0]));
}

TEST_F(TwoHosts, AClientCanKeepToTheNamedAddressAndABusyServerMakesIt) {
  limit(0, "200mbit");
  options.all_links = false;
  connect(4);
  remote->read(0, buffer);
  EXPECT_TRUE(connection->info().links.empty());

  const RemoteRegion second = open("10.7.0.2/data", {.streams = 1});
  second.read(0, buffer);
  EXPECT_TRUE(has_pattern(buffer));
  const ServerStatus status = server->status();
  EXPECT_EQ(status.counters.connections_accepted, 2U);
  EXPECT_EQ(status.counters.refused_full, 0U);
}

TEST_F(TwoHosts, EitherCableMayDieAndIsUsedAgainWhenItReturns) {
  for (const int cable : {0, 1}) limit(cable, "100mbit");
  connect();
  for (const int cable : {1, 0}) {
    read_until_both_carry();
    auto read = remote->async_read(0, buffer, {.timeout = 1s});
    run_until_it_carries(cable);
    cut(cable, true);
    read.wait();
    EXPECT_TRUE(has_pattern(buffer));
    EXPECT_EQ(connection->call("echo", "still there").result, "still there");
    cut(cable, false);
  }
  read_until_both_carry();
}

TEST_F(TwoHosts, WithBothCablesDeadATransferFails) {
  for (const int cable : {0, 1}) limit(cable, "50mbit");
  connect();
  auto read = remote->async_read(0, buffer, {.timeout = 1s});
  run_until_it_carries(1);
  for (const int cable : {0, 1}) cut(cable, true);
  EXPECT_TRUE(fails({Errc::timed_out, Errc::connection_lost}, [&] { read.wait(); }));
}

TEST_F(TwoHosts, WritesThatWereStuckInACableNeverLandAfterLaterOnes) {
  limit(0, "400mbit");
  connect();
  for (const bool cancelled : {false, true}) {
    limit(1, "400mbit");
    read_until_both_carry();
    shell("tc qdisc replace dev cable1 root tbf rate 8kbit burst 2k limit 16m");
    const std::vector<std::byte> stuck = pattern(size, 1);
    auto write = remote->async_write(0, stuck, {.timeout = cancelled ? 15s : 1s});
    if (cancelled) {
      run_for(*client, 300ms);
      write.cancel(0ms);
    }
    EXPECT_EQ(error_of([&] { write.wait(); }).has_value(), cancelled);
    for (std::size_t at = 0; at < size; at += 128_KiB) remote->write(at, pattern(128_KiB, 2 + at));
    limit(1, "400mbit");
    EXPECT_TRUE(
        eventually([] { return shell("tc -s qdisc show dev cable1").find("backlog 0b") != std::string::npos; }));
    run_for(*client, 50ms);
    remote->read(0, buffer);
    EXPECT_TRUE(has_pattern(buffer, 2));
  }
}

TEST_F(TwoHosts, NoLinkTouchesTheBufferOnceItsReadHasEnded) {
  for (const int cable : {0, 1}) limit(cable, "50mbit");
  connect();
  const std::vector<std::function<void(Operation<void>&)>> endings{
      [](Operation<void>& read) { read.cancel(); },   [](Operation<void>& read) { read.cancel(0ms); },
      [&](Operation<void>&) { remote->close(); },     [&](Operation<void>&) { server->revoke("data"); },
      [&](Operation<void>&) { connection->close(); }, [&](Operation<void>&) { client->close(); }};
  for (const auto& end : endings) {
    server->publish("data", region);
    connection = client->connect("10.7.0.2");
    remote = connection->open("data");
    auto read = remote->async_read(0, buffer);
    run_until_it_carries(1);
    end(read);
    EXPECT_TRUE(fails({Errc::cancelled, Errc::stale, Errc::connection_lost}, [&] { read.wait(); }));
    clear(buffer);
    std::this_thread::sleep_for(100ms);
    EXPECT_TRUE(is_zero(buffer));
  }
  EXPECT_TRUE(eventually([&] { return server->status().clients.empty(); }));
}

TEST_F(TwoHosts, LinksLetGoOfARegionWithItsHandle) {
  limit(0, "400mbit");
  connect();
  read_until_both_carry();
  server->unpublish("data");
  EXPECT_EQ(server->status().held.at(0).holders.size(), 2U);
  remote.reset();
  EXPECT_TRUE(eventually(*client, [&] { return server->status().held.empty(); }));
}

TEST_F(TwoHosts, EncryptEveryLinkUnlessBothSayNever) {
  limit(0, "400mbit");  // Or a read may be over before the other link's thread gets a core.
  options.token = "shared";
  for (const Encrypt at_server : {Encrypt::automatic, Encrypt::never}) {
    for (const Encrypt at_client : {Encrypt::automatic, Encrypt::never}) {
      server.reset();
      server_encrypts = at_server;
      options.encrypt = at_client;
      connect();
      read_until_both_carry();
      const bool expected = at_server != Encrypt::never || at_client != Encrypt::never;
      EXPECT_EQ(connection->info().encrypted, expected);
      const std::vector<ConnectionInfo> links = server->status().clients;
      EXPECT_EQ(links.size(), 2U);
      for (const ConnectionInfo& link : links) EXPECT_TRUE(link.encrypted == expected && !link.same_host) << link.peer;
      client->close();
    }
  }
}

// The server sees a client of its own host, and would let it in without TLS.
TEST_F(TwoHosts, CannotBeTalkedDownToPlainTextByARelay) {
  options.token = "shared";
  connect();
  std::optional<Relay> relay;
  on_far_host([&] { relay.emplace("10.7.0.2:7471", UINT64_MAX, nullptr, "10.7.0.2"); });
  EXPECT_TRUE(client->connect(relay->address()).info().encrypted);
  relay->edit_with([](std::string& piece, bool upstream) {
    if (upstream && piece.starts_with('\x16')) piece = std::string(piece.size(), 'x');
  });
  EXPECT_TRUE(fails(Errc::timed_out, [&] { return client->connect(relay->address(), {.timeout = 2s}); }, {"TLS"}));
  EXPECT_EQ(server->status().counters.connections_accepted, 2U);
}

}  // namespace
}  // namespace longarm::test
