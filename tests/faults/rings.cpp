// Calls through shared memory, and a peer that scribbles on it, stops or dies.

#include <sys/mman.h>

#include <fstream>
#include <random>

#include "base/host.hpp"
#include "fabric/queues.hpp"
#include "support/process.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

/// Where this process has rings mapped.
std::vector<Bytes> mapped_rings() {
  std::vector<Bytes> rings;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const std::uintptr_t begin = std::stoull(line, nullptr, 16);
    const std::size_t size = std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - begin;
    if (line.find("memfd:longarm") != std::string::npos && size == fabric::ring_memory_size)
      rings.emplace_back(reinterpret_cast<void*>(begin), size);
  }
  return rings;
}

bool moves_to_rings(const Connection& connection) {
  return eventually([&] {
    connection.call("echo");
    return connection.info().shared_memory;
  });
}

std::size_t resident_pages(Bytes memory) {
  std::vector<unsigned char> pages(memory.size() / page_size());
  EXPECT_EQ(mincore(memory.data(), memory.size(), pages.data()), 0);
  return static_cast<std::size_t>(std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; }));
}

void expect_echo(const Connection& connection, std::size_t size, std::uint64_t position = 0) {
  std::vector<std::byte> output(size);
  const std::vector<std::byte> input = pattern(size, position);
  EXPECT_TRUE(has_pattern(connection.call("echo", {}, {input, output}).output, position)) << size;
}

LONGARM_SCENES(Rings, {Medium::local});

TEST_P(Rings, CarryCallsOfEverySizeAndBothEndsSaySo) {
  ASSERT_TRUE(moves_to_rings(connection()));
  EXPECT_TRUE(server().status().clients.at(0).shared_memory);
  EXPECT_TRUE(connection().server_status().clients.at(0).shared_memory);
  std::mt19937 random(17);
  for (unsigned call = 0; call < 120; ++call) expect_echo(connection(), random() % (1U << (call % 21)), call);
}

TEST_P(Rings, TakeOverInTheMiddleOfLargeCalls) {
  for (unsigned round = 0; round < 6; ++round) {
    const Connection fresh = client().connect(address());
    const std::vector<std::byte> input = pattern((1_MiB >> round) + round);
    std::vector<std::vector<std::byte>> outputs(4, std::vector<std::byte>(input.size()));
    while (!fresh.info().shared_memory) {
      std::vector<Operation<Reply>> calls;
      calls.reserve(outputs.size());
      for (auto& output : outputs) calls.push_back(fresh.async_call("echo", {}, {input, output}));
      for (auto& call : calls) ASSERT_TRUE(has_pattern(call.wait().output));
    }
  }
}

TEST_P(Rings, CarryTransfersAndAtomicsOfARegionThatCannotBeMapped) {
  client_options.transport = Transport::automatic;
  const Bytes wrapped = memory(3_MiB, false);
  server().publish("wrapped", Region::wrap(wrapped, Access::read_write));
  const RemoteRegion region = connection().open("wrapped");
  std::uint64_t added = 0;
  while (!connection().info().shared_memory) ASSERT_EQ(region.fetch_add(0, 1), added++);
  region.write(0, pattern(wrapped.size(), 5));
  const Bytes back = memory(wrapped.size(), false);
  region.read(0, back);
  EXPECT_TRUE(has_pattern(back, 5));
  server().revoke("wrapped");
  EXPECT_TRUE(fails({Errc::stale, Errc::connection_lost}, [&] { region.read(0, back); }));
  EXPECT_TRUE(moves_to_rings(connection()));
}

TEST_P(Rings, AreNotUsedWhenEitherEndNamesTcp) {
  const Connection named = Client({.transport = Transport::tcp}).connect(address());
  Server tcp_only({.listen = {own_loopback() + ":0"}, .transport = Transport::tcp});
  tcp_only.start();
  const Connection refused = Client({.transport = Transport::automatic}).connect(tcp_only.addresses()[0]);
  for (const Connection& each : {named, refused}) {
    for (int call = 0; call < 50; ++call) each.call("echo");
    EXPECT_FALSE(each.info().shared_memory);
  }
  EXPECT_TRUE(mapped_rings().empty());
}

// The scribbles race with both ends on purpose.
__attribute__((no_sanitize("thread"))) void scribble(Bytes rings, std::mt19937& random, bool on_counts) {
  for (int count = 0; count < 8; ++count) {
    const std::size_t at =
        random() % 2 * rings.size() / 2 + (on_counts ? random() % 3 * 128 + random() % 16 : 384 + random() % 4096);
    static_cast<volatile std::byte&>(rings[at]) = static_cast<std::byte>(random());
  }
}

TEST_P(Rings, ScribblesOnThemHarmNoOtherClient) {
  server_options.threads = 1;
  ASSERT_TRUE(moves_to_rings(connection()));
  const std::vector<Bytes> healthy = mapped_rings();
  const Client vandal({.transport = Transport::local, .timeout = 50ms});
  const std::vector<std::byte> input = pattern(600);
  std::vector<std::byte> output(input.size());
  std::mt19937 random(7);
  unsigned failures = 0;
  for (unsigned round = 0; round < 24; ++round) {
    ASSERT_TRUE(eventually([&] { return mapped_rings().size() == healthy.size(); }));
    const Connection broken = vandal.connect(address(), {.timeout = 15s});
    ASSERT_TRUE(eventually([&] {
      broken.call("echo", {}, {.timeout = 15s});
      return broken.info().shared_memory;
    }));
    // The client's own mapping stays for as long as it isn't run, but the server's may go.
    const std::vector<Bytes> both = mapped_rings();
    const auto is_new = [&](Bytes rings) {
      return std::ranges::find(healthy, rings.data(), &Bytes::data) == healthy.end();
    };
    void* const alias = mremap(std::ranges::find_if(both, is_new)->data(), 0, fabric::ring_memory_size, MREMAP_MAYMOVE);
    ASSERT_NE(alias, MAP_FAILED);
    for (int step = 0; step < 50 && broken.info().shared_memory; ++step) {
      auto call = broken.async_call("echo", {}, {input, output});
      scribble({alias, fabric::ring_memory_size}, random, round % 2 == 0);
      if (!call.wait_for(20ms)) call.cancel(0ms);
      failures += error_of([&] { call.wait(); }) ? 1 : 0;
      expect_echo(connection(), 600, step);
    }
    ASSERT_EQ(munmap(alias, fabric::ring_memory_size), 0);
  }
  EXPECT_GT(failures, 0U);
  EXPECT_TRUE(connection().info().shared_memory);
}

TEST(IdleRings, CostNoProcessorTimeAndGiveTheirMemoryBack) {
  const Child server = Child::server(own_loopback() + ":0", Transport::automatic);
  const Client client({.transport = Transport::local});
  const Connection connection = client.connect(server.address());
  ASSERT_TRUE(moves_to_rings(connection));
  const Bytes rings = mapped_rings().at(0);
  for (int call = 0; call < 5000; ++call) connection.call("echo", "some args");
  EXPECT_EQ(resident_pages(rings), 2U);
  expect_echo(connection, 4_MiB);
  EXPECT_GT(resident_pages(rings), 2U);
  EXPECT_TRUE(eventually(client, [&] { return resident_pages(rings) == 2; }));

  const auto before = processor_time(server.pid()) + processor_time(getpid());
  client.wait(1s);
  EXPECT_LT(processor_time(server.pid()) + processor_time(getpid()) - before, 50ms);
  expect_echo(connection, 1_MiB);
}

TEST(IdleRings, AStoppedServerTimesOutAndADeadOneIsNoticed) {
  Child server = Child::server(own_loopback() + ":0", Transport::automatic);
  const Client client({.transport = Transport::local});
  const Connection connection = client.connect(server.address());
  ASSERT_TRUE(moves_to_rings(connection));
  server.freeze();
  EXPECT_TRUE(fails(Errc::timed_out, [&] { connection.call("echo", {}, {.timeout = 100ms}); }));
  server.thaw();
  ASSERT_TRUE(moves_to_rings(connection));
  auto parked_call = connection.async_call("park");
  server.kill();
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { parked_call.wait(); }));
  EXPECT_TRUE(mapped_rings().empty());
}

}  // namespace
}  // namespace longarm::test
