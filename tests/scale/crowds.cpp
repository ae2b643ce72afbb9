// Thousands of clients on fixed device resources.

#include <sys/resource.h>

#include "support/process.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

constexpr unsigned crowd_size = 2000;

std::vector<Connection> connect_at_once(const Client& client, const std::string& address, unsigned count) {
  std::vector<Operation<Connection>> attempts(count);
  for (auto& attempt : attempts) attempt = client.async_connect(address, {.timeout = 100s});
  std::vector<Connection> connections;
  connections.reserve(count);
  for (auto& attempt : attempts) connections.push_back(attempt.wait());
  return connections;
}

/// Opens `data` on each connection, and reads a part of it through each.
std::vector<RemoteRegion> read_through_all(const Client& client, const std::vector<Connection>& connections) {
  std::vector<Operation<RemoteRegion>> opening(connections.size());
  for (std::size_t i = 0; i < opening.size(); ++i) opening[i] = connections[i].async_open("data");
  const Buffer into = client.allocate(connections.size() * 64);
  std::vector<RemoteRegion> regions;
  std::vector<Operation<void>> reads(connections.size());
  for (std::size_t i = 0; i < reads.size(); ++i) {
    reads[i] = regions.emplace_back(opening[i].wait()).async_read(i * 64, into.slice(i * 64, 64));
  }
  wait_all(reads);
  EXPECT_TRUE(has_pattern(into));
  return regions;
}

LONGARM_SCENES(Crowds, media({Medium::tcp, Medium::rich_card}));

TEST_P(Crowds, AllWhoConnectAtOnceGetInAndAddNothingButQueuePairs) {
  server_options.max_clients = crowd_size + 1;
  publish_pattern("data", 1_MiB);
  const RemoteRegion first = connection().open("data");
  const auto one = server().status().devices;
  const Client crowd(client_options);
  const auto regions = read_through_all(crowd, connect_at_once(crowd, address(), crowd_size));
  const auto all = server().status().devices;
  EXPECT_EQ(used(all, &DeviceStatus::queue_pairs), crowd_size + 1);
  for (const auto resource :
       {&DeviceStatus::registrations, &DeviceStatus::completion_queues, &DeviceStatus::shared_receive_queues}) {
    EXPECT_EQ(used(all, resource), used(one, resource));
  }
  EXPECT_EQ(connection().server_status().clients.size(), crowd_size + 1);
}

TEST_P(Crowds, RegistrationsGrowWithTheTokensAndNotWithTheirClients) {
  server_options.max_clients = crowd_size;
  server_options.token = "admin";
  publish_pattern("data", 1_MiB);
  const auto registrations = [&] { return used(server().status().devices, &DeviceStatus::registrations); };
  std::vector<std::vector<RemoteRegion>> crowds;
  const auto add_clients = [&](unsigned for_each_token) {
    for (const char* token : {"one", "other"}) {
      client_options.token = token;
      const Client crowd(client_options);
      crowds.push_back(read_through_all(crowd, connect_at_once(crowd, address(), for_each_token)));
    }
  };
  const std::uint64_t with_one_token = registrations();
  server().set_tokens(
      "admin", {{"one", {.secrets = {"one"}, .read = {"data"}}}, {"other", {.secrets = {"other"}, .read = {"*"}}}});
  add_clients(5);
  const auto ten = server().status().devices;
  add_clients(crowd_size / 2 - 5);
  const auto all = server().status().devices;
  EXPECT_EQ(used(all, &DeviceStatus::queue_pairs), crowd_size);
  for (const auto resource :
       {&DeviceStatus::registrations, &DeviceStatus::completion_queues, &DeviceStatus::shared_receive_queues}) {
    EXPECT_EQ(used(all, resource), used(ten, resource));
  }
  server().set_tokens("admin");
  EXPECT_TRUE(eventually([&] { return registrations() == with_one_token; }))
      << registrations() << " " << with_one_token;
}

LONGARM_SCENES(LocalCrowds, {Medium::local});

TEST_P(LocalCrowds, TenThousandCallThroughSharedMemory) {
  rlimit descriptors{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &descriptors), 0);
  descriptors.rlim_cur = descriptors.rlim_max;
  if (descriptors.rlim_max < 16'000) GTEST_SKIP() << "this host allows too few descriptors";
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &descriptors), 0);
  constexpr unsigned size = 10'000;
  const Child host = Child::server(own_loopback() + ":0", Transport::automatic, 0, {}, size);
  client_options.timeout = 100s;
  const std::vector<Connection> nodes = connect_at_once(client(), host.address(), size);
  const auto call_all = [&] {
    std::vector<Operation<Reply>> calls(size);
    for (unsigned i = 0; i < size; ++i) calls[i] = nodes[i].async_call("echo", std::to_string(i));
    for (unsigned i = 0; i < size; ++i) EXPECT_EQ(calls[i].wait().result, std::to_string(i));
    return std::ranges::all_of(nodes, [](const Connection& node) { return node.info().shared_memory; });
  };
  EXPECT_TRUE(eventually(call_all, 100s));
  EXPECT_TRUE(call_all());
}

TEST_P(LocalCrowds, OneThatABusyServerTurnedAwaySoonAsksForRingsAgain) {
  connection().call("echo");
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  rlimit tight = usual;
  {  // There is room for the two ends of the Unix socket, and none for the rings.
    const std::array lowest_free{Descriptor(dup(1)), Descriptor(dup(1)), Descriptor(dup(1))};
    tight.rlim_cur = lowest_free.back().get();
  }
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &tight), 0);
  connection().call("echo");
  run_for(client(), 100ms);
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  ASSERT_FALSE(connection().info().shared_memory);

  for (int calls = 0; calls < 300 && !connection().info().shared_memory; ++calls) {
    connection().call("echo");
    run_for(client(), 10ms);
  }
  EXPECT_TRUE(connection().info().shared_memory);
}

TEST_P(Crowds, KeysGrowWithTheCallsInFlightAndNotWithTheConnections) {
  constexpr std::size_t in_flight = 32;
  constexpr std::size_t size = 4_KiB;
  server_options.max_clients = 1000;
  const std::vector<Connection> nodes = connect_at_once(client(), address(), 1000);
  const Bytes input = memory(in_flight * size, true);
  const Bytes output = memory(in_flight * size, true);
  fill_pattern(input);
  const auto call_all = [&] {
    std::vector<Operation<Reply>> calls(in_flight);
    for (std::size_t i = 0; i < nodes.size() + in_flight; ++i) {
      const std::size_t slot = i % in_flight;
      if (i >= in_flight) {
        EXPECT_TRUE(has_pattern(calls[slot].wait().output, slot * size));
      }
      if (i >= nodes.size()) continue;
      calls[slot] =
          nodes[i].async_call("echo", {}, {input.subspan(slot * size, size), output.subspan(slot * size, size)});
    }
    return client().status().devices;
  };
  const auto warm = call_all();
  const auto later = call_all();
  EXPECT_GT(used(later, &DeviceStatus::windows), 0U);
  EXPECT_LE(used(later, &DeviceStatus::windows), 2 * in_flight);
  EXPECT_EQ(total(later, &DeviceStatus::registrations_made), total(warm, &DeviceStatus::registrations_made));
}

TEST_P(Crowds, AllMayCallASlowHandlerAtOnceWithinTheQuota) {
  server_options.max_clients = crowd_size;
  constexpr std::size_t input_size = 80_KiB;  // More than a client may hold beyond the quota.
  constexpr std::size_t fitting = 128;
  server_options.total_quota = fitting * input_size;
  client_options.max_keys = crowd_size;
  client_options.timeout = 100s;
  const std::vector<Connection> nodes = connect_at_once(client(), address(), crowd_size);
  const Bytes input = memory(input_size, true);
  fill_pattern(input);
  std::vector<Operation<Reply>> calls;
  for (const Connection& node : nodes) {
    calls.push_back(node.async_call("park", {}, {.input = input}));
    calls.push_back(node.async_call("echo"));
  }
  // The handler is as slow as can be: nothing is answered until a thread's share of the quota is full.
  for (std::size_t left = crowd_size; left > 0; --left) {
    ASSERT_TRUE(eventually(
        client(), [&] { return left % 64 != 0 || parked.size() >= std::min(left, fitting / 2); }, 60s));
    ASSERT_LE(parked.size(), fitting);
    Call call = parked.take(client());
    ASSERT_TRUE(has_pattern(call.input()));
    call.reply();
  }
  wait_all(calls);
  const ServerStatus status = server().status();
  EXPECT_EQ(status.counters.connections_accepted, crowd_size);
  EXPECT_EQ(status.clients.size(), crowd_size);
}

LONGARM_SCENES(Churn, media({Medium::tcp}));

TEST_P(Churn, TenThousandClientsThatLeaveOrDieLeaveNothingBehind) {
  const Child server = Child::server(server_options.listen.at(0), carrier(), 0, {}, 1001);
  const Connection watcher = client().connect(server.address());
  const std::uint64_t descriptors = open_descriptors(server.pid());
  const auto all_have_gone = [&] {
    return eventually(client(), [&] {
      return open_descriptors(server.pid()) == descriptors &&
             used(watcher.server_status().devices, &DeviceStatus::queue_pairs) == 1;
    });
  };
  std::uint64_t memory_after_first = 0;
  std::uint64_t own_descriptors = 0;
  for (int round = 0; round < 5; ++round) {
    read_through_all(client(), connect_at_once(client(), server.address(), 1000));
    ASSERT_TRUE(all_have_gone());
    ASSERT_EQ(Child::crowd(server.address(), carrier(), 1000).hear(), "connected");
    ASSERT_TRUE(all_have_gone());
    if (round > 0) continue;
    // The allocator keeps what the first crowd needed, for the next.
    memory_after_first = private_memory(server.pid());
    own_descriptors = open_descriptors(getpid());
  }
  EXPECT_GE(watcher.server_status().counters.connections_accepted, 10'001U);
  EXPECT_LT(private_memory(server.pid()), memory_after_first + 8000 * 64) << "64 bytes or more stay for each client";
  EXPECT_EQ(open_descriptors(getpid()), own_descriptors);
  EXPECT_EQ(used(client().status().devices, &DeviceStatus::queue_pairs), 1U);
}

TEST_P(Churn, AnIdleClientCostsTheServerAtMost16KiB) {
  const auto memory_with = [&](unsigned clients) {
    const Child server = Child::server(server_options.listen.at(0), carrier(), 0, {}, clients);
    const Child crowd = Child::crowd(server.address(), carrier(), clients);
    EXPECT_EQ(crowd.hear(), "connected");
    return private_memory(server.pid());
  };
  EXPECT_LE(memory_with(crowd_size), memory_with(1) + crowd_size * 16_KiB);
}

}  // namespace
}  // namespace longarm::test
