#include <netinet/in.h>

#include <bit>

#include "base/descriptor.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Connections, media());

constexpr const char* right_token = "correct horse battery staple";

TEST_P(Connections, BothEndsTellTheTransportAndWhatWasNegotiated) {
  alone();
  server_options.max_payload = 5_MiB;
  publish_zeros("data", 4096);
  const RemoteRegion data = connection().open("data");
  EXPECT_EQ(data.fallback_reason(), "");
  const ConnectionInfo info = connection().info();
  EXPECT_TRUE(info.connected);
  EXPECT_EQ(info.peer, address());
  EXPECT_EQ(info.transport, carrier());
  EXPECT_EQ(info.max_payload, 5_MiB);
  EXPECT_TRUE(std::has_single_bit(info.read_depth) && std::has_single_bit(info.server_read_depth));
  EXPECT_TRUE(info.queue_depth > 0 && info.credits > 0 && !info.device.empty());
  EXPECT_EQ(client().status().connections.size(), 1U);

  for (const ServerStatus& status : {server().status(), connection().server_status()}) {
    EXPECT_EQ(status.id, info.server_id);
    EXPECT_EQ(status.version, version());
    EXPECT_EQ(status.threads, 2U);
    EXPECT_EQ(status.max_clients, 24U);
    EXPECT_EQ(status.offers_local, is_local());
    EXPECT_FALSE(status.needs_token);
    EXPECT_EQ(status.listeners.at(0).address, address());
    EXPECT_EQ(status.regions.at(0).id, data.info().id);
    ASSERT_EQ(status.clients.size(), 1U);
    EXPECT_EQ(status.clients[0].transport, carrier());
    EXPECT_EQ(status.clients[0].read_depth, info.read_depth);
    EXPECT_EQ(status.clients[0].server_read_depth, info.server_read_depth);
    EXPECT_EQ(used(status.devices, &DeviceStatus::queue_pairs), 1U);
    EXPECT_GE(total(status.devices, &DeviceStatus::registered_bytes), 4096U);
  }
}

TEST_P(Connections, TheServerCountsItsCallsButNotItsReports) {
  connection().call("echo", {}, {.input = memory(9000, true), .output = memory(9000, true)});
  EXPECT_TRUE(fails(Errc::unknown_method, [&] { connection().call("nonesuch"); }));
  std::ignore = connection().list();
  std::ignore = connection().server_status();
  const ServerCounters counters = connection().server_status().counters;
  EXPECT_EQ(counters.calls, 2U);
  EXPECT_EQ(counters.calls_failed, 1U);
  EXPECT_EQ(counters.call_input_bytes, 9000U);
  EXPECT_EQ(counters.call_output_bytes, 9000U);
}

TEST_P(Connections, AutomaticTakesTheBestTransportAndSaysWhyNotABetterOne) {
  only_host_memory();
  server_options.transport = client_options.transport = Transport::automatic;
  publish_zeros("shared", 8);
  server().publish("wrapped", Region::wrap(memory(8, false), Access::read));
  EXPECT_EQ(connection().info().transport, carrier());
  EXPECT_EQ(connection().info().fallback_reason.empty(), carrier() == Transport::rdma);
  EXPECT_EQ(connection().open("shared").transport(), Transport::local);
  const RemoteRegion wrapped = connection().open("wrapped");
  EXPECT_EQ(wrapped.transport(), carrier());
  EXPECT_NE(wrapped.fallback_reason(), "");
}

TEST_P(Connections, ANamedTransportNeverFallsBack) {
  if (GetParam() == Medium::device) GTEST_SKIP() << "an iWARP device does reach a tcp server";
  server_options.transport = Transport::tcp;
  publish_zeros("data", 8);
  const std::string location = address() + "/data";
  EXPECT_TRUE(fails({Errc::no_device, Errc::unreachable, Errc::timed_out},
                    [&] { (void)open(location, {.transport = Transport::rdma, .timeout = 100ms}); }));
  EXPECT_TRUE(fails(Errc::no_device, [&] { (void)open(location, {.transport = Transport::local}); }, {"local"}));
  const RemoteRegion fallen_back = open(location, {.transport = Transport::automatic});
  EXPECT_EQ(fallen_back.transport(), Transport::tcp);
  EXPECT_NE(fallen_back.fallback_reason(), "");
}

TEST_P(Connections, ReadsPastALowDepthOnEitherSideAllSucceed) {
  const Bytes space = memory(32_KiB, false);
  for (Limits* limits : {&client_options.limits, &server_options.limits}) {
    client_options.limits = {};
    limits->max_qp_rd_atom = 4;
    restart_server();
    publish_pattern("data", 32_KiB);
    const Connection node = Client(client_options).connect(address());
    EXPECT_LE(node.info().read_depth, 4U);
    const RemoteRegion data = node.open("data");
    fill_pattern(space, 1);
    std::vector<Operation<void>> reads(128);
    for (std::size_t i = 0; i < 128; ++i) reads[i] = data.async_read(i * 256, space.subspan(i * 256, 256));
    wait_all(reads);
    EXPECT_TRUE(has_pattern(space));
  }
}

TEST_P(Connections, AnExplicitDepthIsGivenOrFailsNamingTheSide) {
  server_options.limits.max_qp_rd_atom = 2;
  const auto connect = [&](unsigned depth, Limits limits = {}) {
    client_options.read_depth = depth;
    client_options.limits = limits;
    return Client(client_options).connect(address());
  };
  EXPECT_EQ(connect(1).info().read_depth, 1U);
  EXPECT_EQ(connect(2).info().read_depth, 2U);
  EXPECT_TRUE(fails(Errc::device_limit, [&] { connect(3); }, {"server", "allows 2"}));
  EXPECT_TRUE(fails(Errc::device_limit, [&] { connect(2, {.max_qp_rd_atom = 1}); }, {"client", "allows 1"}));
}

TEST_P(Connections, WhatAServerCannotGiveFailsItsStartAndNamesTheLimit) {
  const auto start = [&](void (*change)(ServerOptions&)) {
    return [this, change] {
      ServerOptions options = server_options;
      change(options);
      Server(options).start();
    };
  };
  EXPECT_TRUE(fails(Errc::device_limit, start([](ServerOptions& it) { it.limits.max_qp = 23; }), {"max_qp", "23"}));
  EXPECT_TRUE(fails(Errc::device_limit, start([](ServerOptions& it) { it.read_depth = 1U << 20U; }), {"rd_atom"}));
  EXPECT_TRUE(fails({Errc::device_limit, Errc::host_limit}, start([](ServerOptions& it) { it.max_clients = 2e9; })));
  EXPECT_TRUE(fails(Errc::invalid_argument, start([](ServerOptions& it) { it.threads = 0; })));
  EXPECT_TRUE(fails(Errc::invalid_argument, start([](ServerOptions& it) { it.limits.max_msg_sz = 1; })));
  EXPECT_TRUE(fails(Errc::invalid_argument, start([](ServerOptions& it) { it.listen = {"[::1"}; })));
  server_options.listen = {address()};
  EXPECT_TRUE(fails(Errc::address_in_use, start([](ServerOptions&) {}), {address()}));
  EXPECT_EQ(connection().call("echo", "unharmed").result, "unharmed");
}

TEST_P(Connections, AClientPastTheMaximumIsToldSoAndTheOthersDontNotice) {
  server_options.max_clients = 3;
  std::vector<Operation<Connection>> attempts(5);
  for (auto& attempt : attempts) attempt = client().async_connect(address());
  std::vector<Connection> admitted;
  for (auto& attempt : attempts) {
    Result<Connection> result = attempt.result();
    if (result) {
      admitted.push_back(result.value());
    } else {
      EXPECT_TRUE(fails(Errc::server_full, [&] { result.value(); }, {"full", "takes 3"}));
    }
  }
  ASSERT_EQ(admitted.size(), 3U);
  for (const Connection& node : admitted) EXPECT_EQ(node.call("echo", "in").result, "in");
  EXPECT_EQ(server().status().counters.refused_full, 2U);

  admitted.pop_back();
  ASSERT_TRUE(eventually(client(), [&] { return server().status().clients.size() == 2; }));
  EXPECT_EQ(connection().call("echo", "next").result, "next");
}

TEST_P(Connections, ClientsThatComeAndGoUseNothingUp) {
  alone();
  server_options.max_clients = 2;
  server_options.threads = 1;
  const Connection& staying = connection();
  for (int i = 0; i < (GetParam() == Medium::device ? 10 : 100); ++i) {
    {
      const Connection passing = client().connect(address());
      std::array calls{passing.async_call("echo"), passing.async_call("echo"), staying.async_call("echo")};
      wait_all(calls);
    }
    ASSERT_TRUE(eventually(client(), [&] { return server().status().clients.size() == 1; }));
  }
  EXPECT_EQ(used(client().status().devices, &DeviceStatus::queue_pairs), 1U);
}

TEST_P(Connections, AClientWaitsForAServerThatIsNotThereYet) {
  server().stop();
  server().stop();
  EXPECT_TRUE(server().addresses().empty());
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server().start(); }));
  EXPECT_TRUE(fails({Errc::unreachable, Errc::timed_out}, [&] { (void)client().connect(address(), {.timeout = 50ms}); },
                    {address()}));
  auto connecting = client().async_connect(address());
  run_for(client(), 20ms);
  restart_server();
  EXPECT_EQ(connecting.wait().call("echo", "at last").result, "at last");
}

TEST_P(Connections, AfterARestartTheConnectionComesBackButOldHandlesAreStale) {
  const Region region = publish_pattern("data", 64, Access::read_write);
  const RemoteRegion old = connection().open("data");
  const std::uint64_t first_id = connection().info().server_id;
  restart_server();
  server().publish("data", region);
  const Bytes zeros = memory(64, false);
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { old.write(0, zeros); }));
  EXPECT_TRUE(fails(Errc::stale, [&] { old.read(0, zeros); }));
  EXPECT_EQ(connection().call("echo", "back").result, "back");
  EXPECT_NE(connection().info().server_id, first_id);
  connection().open("data").read(0, zeros);
  EXPECT_TRUE(has_pattern(zeros));
  EXPECT_TRUE(fails(Errc::stale, [&] { old.write(0, zeros); }));
}

TEST_P(Connections, SilentAddressesAheadOfTheRightOneDoNotEachCostTheirPatience) {
  if (carrier() != Transport::tcp) GTEST_SKIP() << "the silent listeners are sockets";
  server_options.name = "quiet";
  const ScratchFile place("");
  server_options.registry = place.path() + ".names";
  ServiceInfo entry{"quiet", server().status().id, {}};
  std::vector<Descriptor> silent;
  for (int count = 0; count < 8; ++count) {
    const Descriptor& listener = silent.emplace_back(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in bound{.sin_family = AF_INET, .sin_port = 0, .sin_addr{htonl(INADDR_LOOPBACK)}, .sin_zero{}};
    socklen_t size = sizeof bound;
    ASSERT_EQ(bind(listener.get(), reinterpret_cast<sockaddr*>(&bound), size), 0);
    ASSERT_EQ(listen(listener.get(), 1), 0);
    ASSERT_EQ(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound), &size), 0);
    entry.addresses.push_back("127.0.0.1:" + std::to_string(ntohs(bound.sin_port)));
  }
  entry.addresses.push_back(address());
  // One after another, they would take 16 s.
  EXPECT_EQ(client().connect(entry, {12s}).info().peer, address());
  server().stop();
  std::filesystem::remove_all(server_options.registry);
}

TEST_P(Connections, NothingSucceedsAgainstAStoppedServer) {
  const Region region = publish_zeros("data", 64);
  const RemoteRegion data = connection().open("data");
  server().stop();
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost, Errc::unreachable, Errc::timed_out},
                      [&] { data.write(0, "late", {.timeout = 100ms}); }));
  }
  EXPECT_TRUE(is_zero(region.bytes()));
  EXPECT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));
}

TEST_P(Connections, OnlyAClientWithTheTokenGetsAQueuePair) {
  server_options.token = right_token;
  publish_pattern("data", 8);
  for (const char* token : {"", "correct horse battery stapl"}) {
    client_options.token = token;
    const std::optional<Error> error = error_of([&] { (void)Client(client_options).connect(address()); });
    ASSERT_TRUE(error);
    EXPECT_TRUE(fails(Errc::unauthenticated, [&] { throw Error(*error); }, {"token"}));
    EXPECT_EQ(std::string_view(error->what()).find("horse"), std::string_view::npos);
  }
  EXPECT_EQ(server().status().counters.connections_accepted, 0U);
  client_options.token = std::string(right_token) + "\r\n";
  const Bytes into = memory(8, false);
  connection().open("data").read(0, into);
  EXPECT_TRUE(has_pattern(into));
  EXPECT_TRUE(connection().server_status().needs_token);
}

TEST_P(Connections, AClientWithATokenRefusesAServerWithout) {
  client_options.token = right_token;
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { connection(); }, {"token"}));
}

TEST_P(Connections, ListeningBeyondLoopbackNeedsATokenOrConsent) {
  server_options.listen = {"0.0.0.0:0"};
  server_options.allow_anyone = false;
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server(); }, {"token"}));
}

TEST_P(Connections, AnAddressThatMakesNoSenseFailsAtOnce) {
  for (const char* bad : {"", "127.0.0.1:65536", "[::1", "@"}) {
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)client().connect(bad); })) << bad;
  }
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)open("127.0.0.1", client_options); }));
}

TEST_P(Connections, HostNamesAndIpv6Work) {
  if (GetParam() == Medium::device) GTEST_SKIP() << "the device's address is given as it is";
  server_options.listen = {"127.0.0.1:0", "[::1]:0"};
  const std::vector<std::string> addresses = server().addresses();
  ASSERT_EQ(addresses.size(), 2U);
  EXPECT_EQ(client().connect(addresses[1]).info().peer, addresses[1]);
  const std::string named = "localhost" + addresses[0].substr(addresses[0].find(':'));
  EXPECT_EQ(client().connect(named).call("echo", "by name").result, "by name");
}

TEST_P(Connections, TheFirstCallAfterALossReconnects) {
  const std::uint64_t first_id = connection().info().server_id;
  restart_server();
  ASSERT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));
  EXPECT_EQ(connection().call("echo", "back").result, "back");
  EXPECT_NE(connection().info().server_id, first_id);
}

TEST_P(Connections, AClientThatDoesntWaitIsToldAtOnceThatNobodyIsThere) {
  client_options.wait_for_server = false;
  connection();
  server().stop();
  ASSERT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));
  EXPECT_TRUE(fails(Errc::unreachable, [&] { connection().call("echo"); }));
  EXPECT_TRUE(fails(Errc::unreachable, [&] { (void)client().connect(address()); }));
}

TEST_P(Connections, EveryTimeoutFromZeroToTheLongestEnds) {
  publish_zeros("r", 8);
  const RemoteRegion region = connection().open("r");
  const Bytes bytes = memory(8, false);
  for (const Duration timeout :
       {Duration::min(), 0ms, 1ms, Duration(20min), Duration(24h * 365 * 300), Duration::max()}) {
    const std::vector<std::function<void()>> actions{
        [&] { (void)client().connect(address(), {timeout}); },
        [&] { (void)connection().open("r", {.wait = true, .timeout = timeout}); },
        [&] { (void)connection().open_folder("", {.timeout = timeout}); },
        [&] { connection().call("echo", {}, {.timeout = timeout}); },
        [&] { region.read(0, bytes, {timeout}); },
        [&] {
          if (!region.info().on_gpu) region.fetch_add(0, 1, {timeout});
        }};
    for (const auto& action : actions) {
      const std::optional<Error> error = error_of(action);
      EXPECT_TRUE(!error || (timeout <= 1ms && error->errc() == Errc::timed_out))
          << timeout.count() << ": " << error->what();
    }
  }
}

}  // namespace
}  // namespace longarm::test
