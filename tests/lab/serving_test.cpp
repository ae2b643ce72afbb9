// What only a real device can show of serving memory.
#include <csignal>
#include <set>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "lab/guest.hpp"

namespace longarm::test {
namespace {

using OneSided = OnEachDevice;
using Large = InTheLab;
using Listening = InTheLab;

// For longer than it takes to declare a silent peer dead.
TEST_P(OneSided, ReadsAndWritesGoOnWhileTheServerIsStopped) {
  const std::string address = GetParam().address + ":7601";
  const Program server = start_longarm("serve scratch=1M --transport rdma --allow-anyone --listen " + address);
  const Client client({.transport = Transport::rdma});
  const Connection connection = client.connect(address);
  const RemoteRegion busy = connection.open("scratch");
  const RemoteRegion idle = client.connect(address).open("scratch");
  server.freeze();

  std::vector<std::byte> back(64_KiB);
  std::uint64_t round = 0;
  for (const TimePoint end = Clock::now() + 10500ms; Clock::now() < end; run_for(client, 500ms)) {
    busy.write(0, pattern(back.size(), ++round));
    busy.read(0, back);
    ASSERT_TRUE(has_pattern(back, round));
  }
  idle.read(0, back);
  EXPECT_TRUE(has_pattern(back, round));
  ASSERT_NO_THROW(server.wait_until_frozen());

  server.thaw();
  EXPECT_EQ(connection.server_status().counters.connections_accepted, 2U);
  EXPECT_EQ(connection.server_status().clients.size(), 2U);
}

LONGARM_ON_EACH_DEVICE(OneSided);

// Soft-RoCE refuses a registration of more than 1 GiB, and doesn't say so beforehand.
TEST_F(Large, FiveGibibytesAreRightAcrossEveryMark) {
  const Region region = Region::create(5_GiB);
  Server server({.listen = {soft_roce.address + ":0"}, .allow_anyone = true, .transport = Transport::rdma});
  server.publish("large", region);
  server.start();
  ASSERT_GE(used(server.status().devices, &DeviceStatus::registrations), 5U);

  const Client client({.transport = Transport::rdma});
  const RemoteRegion remote = client.connect(server.addresses()[0]).open("large");
  const Buffer buffer = client.allocate(16_KiB + 3);
  // Cuts fall on multiples of 128 MiB, whether they are made at the limit or by halving.
  for (std::uint64_t mark = 0; mark <= region.size(); mark += 128_MiB) {
    const std::uint64_t offset = std::min(mark - std::min(mark, 8_KiB + 1), region.size() - buffer.size());
    const Bytes served = region.bytes().subspan(offset, buffer.size());
    fill_pattern(served, offset / 3);
    remote.read(offset, buffer.bytes());
    ASSERT_TRUE(has_pattern(buffer.bytes(), offset / 3)) << "reading at " << offset;
    fill_pattern(buffer.bytes(), offset / 3 + 1);
    remote.write(offset, buffer.bytes());
    ASSERT_TRUE(has_pattern(served, offset / 3 + 1)) << "writing at " << offset;
  }
}

TEST_F(Listening, WildcardsServeEveryDeviceAndTcpOnOnePort) {
  const Region region = Region::create(64_KiB);
  fill_pattern(region.bytes());
  Server server({.listen = {"0.0.0.0:7602", "[::]:7602"}, .allow_anyone = true});
  server.publish("shared", region);
  server.start();

  const Client client({.transport = Transport::rdma});
  const Buffer buffer = client.allocate(region.size());  // Before any device is known.
  std::vector<RemoteRegion> kept;
  for (const auto& [host, device] : {std::pair("192.0.2.1", "rxe0"), std::pair("[2001:db8::1]", "rxe0"),
                                     std::pair("198.51.100.1", "siw0"), std::pair("[2001:db8:1::1]", "siw0")}) {
    const Connection connection = client.connect(fmt::format("{}:7602", host));
    EXPECT_EQ(connection.info().device, device);
    kept.push_back(connection.open("shared"));
  }
  const Client plain({.transport = Transport::tcp});
  for (const char* host : {"127.0.0.1", "[::1]", "192.0.2.1", "198.51.100.1"}) {
    kept.push_back(plain.connect(fmt::format("{}:7602", host)).open("shared"));
  }
  for (const RemoteRegion& remote : kept) {
    fill_pattern(buffer.bytes(), 1);
    remote.read(0, buffer.bytes());
    EXPECT_TRUE(has_pattern(buffer.bytes()));
  }
  EXPECT_EQ(server.status().clients.size(), kept.size());
}

TEST_F(Listening, AWildcardServesAddressesAndDevicesThatComeLater) {
  Server server({.listen = {"0.0.0.0:7604"}, .allow_anyone = true, .threads = 1, .max_clients = 8});
  server.start();
  const auto device_for = [](Transport transport) {
    std::string device;
    const auto error =
        error_of([&] { device = Client({.transport = transport}).connect("203.0.113.9:7604").info().device; });
    return error ? error->what() : device;
  };
  const auto is_served = [&] {
    const auto listeners = server.status().listeners;
    return std::any_of(listeners.begin(), listeners.end(), [](const auto& each) { return each.device == "late"; });
  };
  shell("ip link add late up type dummy; ip address add 203.0.113.9/24 dev late");
  EXPECT_EQ(device_for(Transport::tcp), "tcp");
  shell("rdma link add late type siw netdev late");  // It needs the port that TCP has just taken.
  EXPECT_TRUE(eventually(is_served));
  EXPECT_EQ(device_for(Transport::rdma), "late");
  shell("timeout 30 rdma link delete late; ip link delete late");
}

TEST_F(Listening, TcpWithCrcsReachesSoftIwarp) {
  Server server({.listen = {soft_iwarp.address + ":0"}, .allow_anyone = true, .threads = 1, .max_clients = 2});
  server.start();
  const Client client({.transport = Transport::tcp, .network = {.crc = true}});
  EXPECT_EQ(client.connect(server.addresses().at(0)).call("echo", "in").result, "in");
}

TEST_F(Listening, OnLoopbackLetsNobodyInThroughADevice) {
  Server server({.listen = {"127.0.0.1:7603"}});
  server.start();
  const Client client({.transport = Transport::rdma, .timeout = 500ms});
  EXPECT_TRUE(fails({Errc::unreachable, Errc::timed_out}, [&] { (void)client.connect(soft_roce.address + ":7603"); }));
  EXPECT_EQ(Client().connect("127.0.0.1:7603").info().transport, Transport::tcp);
}

TEST_F(Listening, TheHostsDevicesAreDescribed) {
  const std::vector<DeviceInfo> found = devices();
  ASSERT_EQ(found.size(), 2U);
  for (const DeviceInfo& device : found) {
    const bool roce = device.name == soft_roce.name;
    ASSERT_EQ(device.ports.size(), 1U);
    EXPECT_EQ(device.ports[0].state, "active");
    EXPECT_EQ(device.ports[0].link_layer, roce ? "RoCE" : "iWARP");
    EXPECT_EQ(device.ports[0].interface, roce ? "roce" : "iwarp");
    EXPECT_EQ(device.ports[0].addresses.at(0), (roce ? soft_roce : soft_iwarp).address);
    EXPECT_EQ(device.ports[0].mtu, 4096U);
    EXPECT_EQ(device.limits.max_mw > 0U, roce);
  }
}

}  // namespace
}  // namespace longarm::test
