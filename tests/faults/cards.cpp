// Faults of the device and the network, staged on the strict fabric.

#include <gtest/gtest-spi.h>

#include "base/host.hpp"
#include "faults/rogue.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Cards, std::vector{Medium::rich_card, Medium::poor_card});

TEST_P(Cards, ATransferOnAStillConnectionTimesOutAndItsBufferIsNeverTouchedAgain) {
  publish_pattern("data", 1_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes pinned = memory(1_MiB, true);
  const Bytes plain = memory(1_MiB, false);
  strict->hold();
  auto patient = data.async_read(0, plain, {.timeout = 1h});
  const TimePoint start = Clock::now();
  EXPECT_TRUE(fails(Errc::timed_out, [&] { data.read(0, pinned, {.timeout = 50ms}); }));
  EXPECT_LT(Clock::now() - start, 5s);
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { patient.wait(); }));
  strict->release();
  const Bytes again = memory(64, true);
  data.read(9, again);
  EXPECT_TRUE(has_pattern(again, 9));
  EXPECT_TRUE(is_zero(pinned));
  EXPECT_TRUE(is_zero(plain));
}

TEST_P(Cards, TransfersBehindMuchPayloadAreNotPostedSoTheirCancelIsInstant) {
  publish_pattern("data", 1_MiB);
  const RemoteRegion data = connection().open("data");
  const Bytes bytes = memory(1_MiB, true);
  data.read(0, bytes);
  strict->hold();
  std::vector<Operation<void>> reads;
  while (reads.size() < 40) reads.push_back(data.async_read(0, bytes));  // A slow open widens the window to 32 MiB.
  reads.back().cancel();
  EXPECT_TRUE(reads.back().done());
  reads.pop_back();
  strict->release();
  wait_all(reads);
}

TEST_P(Cards, StalledConnectionsLeaveStagingForAnother) {
  publish_pattern("data", 8_MiB);
  std::vector<RemoteRegion> stalled;
  while (stalled.size() < 4) stalled.push_back(client().connect(address()).open("data"));
  strict->hold();
  std::vector<Operation<void>> reads;
  reads.reserve(stalled.size());
  for (const RemoteRegion& region : stalled) reads.push_back(region.async_read(0, memory(8_MiB, false)));
  const Bytes bytes = memory(1_MiB, false);
  connection().open("data").read(0, bytes, {.timeout = 10s});
  EXPECT_TRUE(has_pattern(bytes));
  strict->release();
  wait_all(reads);
}

TEST_P(Cards, AWriteThatWasGivenUpNeverLandsOnALaterOne) {
  server_options.max_clients = 1;  // The place of the old connection must pass to the new.
  const Region region = publish_zeros("data", 8);
  const RemoteRegion data = connection().open("data");
  strict->hold();
  auto abandoned = data.async_write(0, "obsolete");
  run_for(client(), 10ms);
  abandoned.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { abandoned.wait(); }));
  data.write(0, "the last");
  strict->release();
  EXPECT_EQ(ConstBytes(region.bytes()).text(), "the last");
}

TEST_P(Cards, AHandleWhoseRegionWasFreedWhileItWasCutOffIsStale) {
  publish_pattern("data", 64);
  const RemoteRegion data = connection().open("data");
  server().unpublish("data");
  const Bytes into = memory(64, true);
  strict->cut();
  ASSERT_TRUE(
      eventually(client(), [&] { return server().status().clients.empty() && !connection().info().connected; }));
  publish_pattern("data", 64);
  EXPECT_TRUE(fails(Errc::stale, [&] { data.read(0, into); }));
  EXPECT_TRUE(is_zero(into));
}

TEST_P(Cards, AServerThatCannotAcceptIsNotTakenForAnImpostor) {
  server_options.token = client_options.token = "a token";
  server();
  strict->fail_call("accept", 1);
  EXPECT_TRUE(fails(Errc::server_full, [&] { connection(); }, {"no resources"}));
  EXPECT_TRUE(strict->failed());
  EXPECT_EQ(connection().call("echo", "in").result, "in");
}

TEST_P(Cards, ACancelWaitsForWhatIsOnTheWireAndKeepsTheConnection) {
  publish_pattern("data", 64);
  const RemoteRegion data = connection().open("data");
  const Bytes space = memory(64_KiB, true);
  strict->hold();
  std::vector<Operation<void>> reads(1000);
  for (std::size_t i = 0; i < reads.size(); ++i) reads[i] = data.async_read(0, space.subspan(i * 64, 32));
  run_for(client(), 5ms);
  reads.back().cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { reads.back().wait(); })) << "what isn't posted is dropped at once";
  reads.front().cancel();
  client().poll();
  EXPECT_FALSE(reads.front().done());
  strict->release();
  wait_all(std::span(reads).subspan(1, 998));
  EXPECT_TRUE(is_zero(space.subspan(999 * 64)));
  EXPECT_EQ(server().status().counters.connections_accepted, 1U);
}

TEST_P(Cards, ACutEndsEveryOperationAndTheNextUseReconnects) {
  publish_pattern("data", 64_KiB, Access::read_write);
  const RemoteRegion data = connection().open("data");
  const CallOptions payloads{.input = memory(64_KiB, true), .output = memory(64_KiB, false)};
  for (int round = 0; round < 3; ++round) {
    auto call = connection().async_call("park", {}, payloads);
    const Call running = parked.take(client());
    strict->hold();
    auto read = data.async_read(0, memory(64_KiB, false));
    run_for(client(), 5ms);
    strict->cut();
    EXPECT_TRUE(fails(Errc::connection_lost, [&] { call.wait(); }));
    EXPECT_TRUE(fails(Errc::connection_lost, [&] { read.wait(); }));
    data.read(0, payloads.output);
    EXPECT_TRUE(has_pattern(payloads.output));
    EXPECT_TRUE(eventually([&] { return running.cancelled(); }));
  }
}

TEST_P(Cards, ARevokeNeedsNothingFromItsClients) {
  const Region region = publish_zeros("data", 8);
  const RemoteRegion data = connection().open("data");
  strict->hold();
  auto late = data.async_write(0, "too late");
  run_for(client(), 5ms);
  server().revoke("data");
  const Region next = publish_zeros("next", 8);
  strict->release();
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { late.wait(); }));
  EXPECT_TRUE(is_zero(region.bytes()) && is_zero(next.bytes()));
}

TEST_P(Cards, ClientsThatDieWithoutAWordDontDrainTheReceives) {
  server_options.threads = 1;
  server_options.max_clients = 2;
  for (int i = 0; i < 600; ++i) {
    (void)client().connect(address());
    ASSERT_TRUE(eventually(client(), [&] { return server().status().clients.empty(); }));
  }
  EXPECT_EQ(connection().call("echo", "heard").result, "heard");
}

TEST_P(Cards, ConnectionsThatAreDroppedTogetherDontDrainTheirClientsReceives) {
  server_options.max_clients = 201;
  publish_pattern("data", 64);
  connection();
  std::vector<RemoteRegion> regions;
  while (regions.size() < 200) regions.push_back(client().connect(address()).open("data"));
  regions.clear();
  EXPECT_EQ(connection().call("echo", "heard").result, "heard");
}

TEST_P(Cards, APortThatGoesDownAndUpInterruptsButEndsNothingForGood) {
  publish_pattern("data", 64);
  const RemoteRegion data = connection().open("data");
  const Bytes into = memory(64, true);
  const auto is_up = [&] { return server().status().devices.at(0).up; };
  strict->set_port(0, false);
  EXPECT_TRUE(eventually(client(), [&] { return !is_up() && !connection().info().connected; }));
  EXPECT_TRUE(fails({Errc::unreachable, Errc::timed_out}, [&] { data.read(0, into, {.timeout = 50ms}); }));
  auto read = data.async_read(0, into);
  run_for(client(), 20ms);
  strict->set_port(0, true);
  read.wait();
  EXPECT_TRUE(has_pattern(into));
  EXPECT_TRUE(eventually(is_up));
}

TEST(DeviceRemoval, TheDeviceIsLetGoWhileAnotherDeviceAndTcpGoOn) {
  CardModel second = CardModel::rich();
  second.name = "strict1";
  second.hosts = {"127.0.0.2"};
  StrictFabric strict({CardModel::rich(), second});
  ParkedCalls parked;
  Server server({.listen = {"127.0.0.1:0", "127.0.0.2:0"}, .transport = Transport::automatic, .max_clients = 8});
  server.handle("park", parked.handler());
  std::vector<std::byte> served = pattern(64);
  server.publish("data", Region::wrap(served, Access::read));
  server.start();
  const Buffer answer = server.allocate(64_KiB);

  const Client client({.transport = Transport::automatic});
  const Buffer buffer = client.allocate(64_KiB);
  const std::array nodes{client.connect(server.addresses().at(0)), client.connect(server.addresses().at(1))};
  const std::array regions{nodes[0].open("data"), nodes[1].open("data")};
  EXPECT_EQ(nodes[1].info().device, "strict1");
  auto doomed = nodes[0].async_call("park", {}, {.input = buffer});
  Call orphan = parked.take(client);
  auto unharmed = nodes[1].async_call("park", {}, {.input = buffer});
  Call running = parked.take(client);

  strict.remove(0);
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { doomed.wait(); }));
  EXPECT_TRUE(eventually(client, [&] { return strict.census(0) == Census(); })) << strict.census(0);
  orphan.reply({}, answer);
  running.reply();
  unharmed.wait();
  server.publish("later", Region::create(64));
  for (const RemoteRegion& region : regions) {
    fill_pattern(buffer, 1);
    region.read(0, buffer.slice(0, 64));
    EXPECT_TRUE(has_pattern(buffer.slice(0, 64)));
  }
  EXPECT_EQ(regions[0].transport(), Transport::tcp);
  EXPECT_NE(nodes[0].info().fallback_reason, "");
  EXPECT_EQ(regions[1].transport(), Transport::rdma);
}

/// Uses every kind of fabric object. One fault may fail a step, which must then work when it is repeated.
void survive_one_fault() {
  int failures = 0;
  const auto step = [&](const char* name, const std::function<void()>& action) {
    if (const std::optional<Error> error = error_of(action)) {
      EXPECT_TRUE(fails({Errc::system, Errc::connection_lost, Errc::device_limit, Errc::host_limit, Errc::no_device,
                         Errc::unreachable, Errc::server_full},
                        [&] { throw Error(*error); }))
          << name;
      EXPECT_EQ(++failures, 1) << name << ": " << error->what();
      action();
    }
  };
  const Region region = Region::create(32_KiB);
  std::optional<Server> server;
  step("start", [&] {
    server.emplace(
        ServerOptions{.listen = {"127.0.0.1:0"}, .transport = Transport::rdma, .threads = 1, .max_clients = 4});
    server->publish("early", Region::create(1));
    server->start();
  });
  step("publish", [&] { server->publish("data", region); });

  const Client client({.transport = Transport::rdma, .timeout = 10s});
  std::optional<Connection> node;
  std::optional<RemoteRegion> data;
  Buffer pinned;
  const auto written = pattern(32_KiB);
  std::vector<std::byte> plain(32_KiB);
  step("connect", [&] { node = client.connect(server->addresses().at(0)); });
  step("open", [&] { data = node->open("data"); });
  step("allocate", [&] { pinned = client.allocate(32_KiB); });
  step("write", [&] { data->write(0, written); });
  step("read", [&] { data->read(0, pinned); });
  step("call", [&] { node->call("echo", {}, {.input = pinned, .output = plain}); });
  step("atomic", [&] { data->fetch_add(0, 0); });
  step("list", [&] { EXPECT_EQ(node->list().size(), 2U); });
  EXPECT_TRUE(has_pattern(plain));
}

TEST(FailingCalls, EveryFabricCallFailsInTurnWithAClearErrorAndNoLeak) {
  const std::uint64_t descriptors = descriptors_in_use();
  for (const std::string& call : StrictFabric::call_names()) {
    int reached = 0;
    for (const CardModel& card : {CardModel::rich(), CardModel::poor()}) {
      // A call that is made very often is tried ever more sparsely.
      for (std::uint64_t nth = 1;; nth += 1 + (nth < 20 ? 0 : nth / 3), ++reached) {
        SCOPED_TRACE(fmt::format("call {} of {}, with max_mw {}", nth, call, card.capabilities.max_mw));
        StrictFabric strict({card});
        strict.fail_call(call, nth);
        const std::optional<Error> error = error_of(survive_one_fault);
        EXPECT_FALSE(error) << error->what();
        if (!strict.failed()) break;
      }
    }
    EXPECT_GT(reached, 0) << call << " is never called";
  }
  EXPECT_EQ(descriptors_in_use(), descriptors);
}

TEST(FailingCalls, AServerThreadCarriesOnAfterAFaultOfItsConnectionManager) {
  std::atomic<bool> logged = false;
  set_log_sink([&](LogLevel, std::string_view line) {
    if (line.starts_with("a server thread carries on after a fault")) logged = true;
  });
  {
    StrictFabric strict;
    Server server({.listen = {"127.0.0.1:0"}, .transport = Transport::rdma, .threads = 1, .max_clients = 4});
    server.start();
    strict.fail_call("service_manager", 2);  // The client's is first, with its route.
    EXPECT_EQ(Client({.transport = Transport::rdma}).connect(server.addresses().at(0)).call("echo", "in").result, "in");
  }
  set_log_sink({});
  EXPECT_TRUE(logged);
}

TEST(Strictness, TheStrictFabricNoticesBreaches) {
  const StrictFabric strict;
  Rogue passive(Transport::rdma);
  const std::string address = passive.listen("127.0.0.1:0");
  const auto connect = [&](Rogue& active) {
    const std::jthread welcoming([&] { passive.welcome(*passive.next_caller()); });
    active.knock(address);
  };
  Rogue active(Transport::rdma);
  connect(active);
  EXPECT_NONFATAL_FAILURE(active.post(fabric::Opcode::read, {4096, 2_MiB, 1}), "lies in its registration");
  connect(active);
  EXPECT_NONFATAL_FAILURE(active.post(fabric::Opcode::write, {4096, 0, 1}), "never empty");
  connect(active);
  const auto overrun = [&] {
    for (std::uint32_t i = 0; i <= wire::default_credits; ++i) active.send("unasked");
    active.run_until([&] { return active.closed(); });
  };
  EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(overrun(), "a receive is posted");
}

}  // namespace
}  // namespace longarm::test
