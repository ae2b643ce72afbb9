// Links that break, ports that go down and devices that go away.
#include <algorithm>
#include <future>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "lab/guest.hpp"

namespace longarm::test {
namespace {

const std::string lab_token = "a token for the lab's own use only";

/// A server at the far end of a cable, and on the guest's own device and loopback too.
class Cabled : public OnEachDevice {
 protected:
  Cabled() {
    fill_pattern(region.bytes());
    server.publish("shared", region);
    server.start();
  }

  [[nodiscard]] std::string address_on(const std::string& host) const {
    const auto all = server.addresses();
    return *std::find_if(all.begin(), all.end(), [&](const std::string& each) { return each.starts_with(host + ":"); });
  }

  [[nodiscard]] Connection connect() const { return client.connect(address_on(cable.far.address)); }

  static testing::AssertionResult reads(const RemoteRegion& remote) {
    std::vector<std::byte> bytes(remote.size());
    if (const auto error = error_of([&] { remote.read(0, bytes); }))
      return testing::AssertionFailure() << error->what();
    return has_pattern(bytes);
  }

  /// Nothing if the server doesn't list its device on the cable.
  [[nodiscard]] std::optional<bool> far_port_is_up() const {
    for (const DeviceStatus& device : server.status().devices) {
      if (device.name == cable.far.name) return device.up;
    }
    return std::nullopt;
  }

  /// The kernel waits for every user of a device, so the client has to run meanwhile.
  void remove_device(const Cable::Plug& plug) const {
    auto removal = std::async(std::launch::async, [&] { shell("rdma link delete " + plug.name); });
    if (!eventually(client, [&] { return removal.wait_for(0s) == std::future_status::ready; })) {
      ADD_FAILURE() << "`rdma link delete` doesn't return";
      std::quick_exit(1);  // Only the end of this process would let it.
    }
    removal.get();
  }

  Cable cable{GetParam().driver};
  Region region = Region::create(64_KiB);
  Server server{{.listen = {cable.far.address + ":0", GetParam().address + ":0", "127.0.0.1:0"},
                 .token = lab_token,
                 .max_clients = 16}};
  Client client{{.token = lab_token, .transport = Transport::rdma}};
};

TEST_P(Cabled, ACutIsNoticedAtBothEndsWithinTenSecondsAndHealsAfterwards) {
  const Connection idle = connect();
  const Connection unused = connect();
  const RemoteRegion kept = idle.open("shared");
  const RemoteRegion reader = connect().open("shared");
  const RemoteRegion writer = connect().open("shared");
  ASSERT_EQ(idle.info().device, cable.near.name);
  ASSERT_TRUE(reads(reader));

  cable.cut(true);
  const TimePoint cut_at = Clock::now();
  std::vector<std::byte> bytes(64);
  const auto same = pattern(64);
  auto read = reader.async_read(0, bytes);
  auto write = writer.async_write(0, same);
  EXPECT_TRUE(eventually(client, [&] {
    return read.done() && write.done() && !idle.info().connected && !unused.info().connected &&
           server.status().clients.empty();
  }));
  EXPECT_LT(Clock::now() - cut_at, 10s);
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { read.wait(); }, {"no longer answers"}));
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { write.wait(); }));

  cable.cut(false);
  // RoCE's connection manager takes 5 s to repeat a request that was lost while the ends found each other again.
  EXPECT_TRUE(eventually(client, [&] { return static_cast<bool>(reads(kept)); }));
  EXPECT_TRUE(reads(reader));
}

TEST_P(Cabled, APortThatGoesDownIsReportedAndServesAgainWhenItIsUp) {
  const RemoteRegion remote = connect().open("shared");
  ASSERT_TRUE(reads(remote));

  // Soft-RoCE's connection manager never recovers from its own interface going down, only from losing the carrier.
  // Soft-iWARP reports only the former.
  const bool roce = GetParam().driver == soft_roce.driver;
  const Cable::Plug& pulled = roce ? cable.near : cable.far;
  shell("ip link set " + pulled.name + " down");
  EXPECT_TRUE(eventually(client, [&] { return far_port_is_up() == false; }));
  EXPECT_TRUE(eventually(client, [&] {
    const auto error = error_of([&] { (void)client.connect(address_on(cable.far.address), {.timeout = 200ms}); });
    return error && std::string_view(error->what()).find("is down") != std::string_view::npos;
  }));
  EXPECT_TRUE(eventually(client, [&] { return server.status().clients.empty(); }));

  cable.bring_up(pulled);
  if (roce) {
    remove_device(pulled);
    cable.add_device(pulled);
  }
  EXPECT_TRUE(eventually(client, [&] { return far_port_is_up() == true; }));
  EXPECT_TRUE(eventually(client, [&] { return static_cast<bool>(reads(remote)); }));
}

// Every test here also removes devices that are no longer used, when its cable goes.
TEST_P(Cabled, RemovingADeviceAtEitherEndReturnsAndTheOthersGoOn) {
  const Buffer pinned = client.allocate(region.size());
  const RemoteRegion cabled = connect().open("shared");
  const RemoteRegion other = client.connect(address_on(GetParam().address)).open("shared");
  const RemoteRegion plain =
      open(address_on("127.0.0.1") + "/shared", {.token = lab_token, .transport = Transport::tcp});
  const auto read_cabled = [&] { cabled.read(0, pinned.bytes()); };
  read_cabled();

  remove_device(cable.near);
  EXPECT_TRUE(reads(other));
  EXPECT_TRUE(fails({Errc::no_device, Errc::connection_lost}, read_cabled));
  cable.add_device(cable.near);
  fill_pattern(pinned.bytes(), 1);
  read_cabled();
  EXPECT_TRUE(has_pattern(pinned.bytes()));

  remove_device(cable.far);
  EXPECT_EQ(far_port_is_up(), false);
  EXPECT_EQ(server.status().clients.size(), 2U);
  EXPECT_TRUE(reads(other));
  EXPECT_TRUE(reads(plain));
  server.publish("later", Region::create(4_KiB));
  EXPECT_EQ(client.connect(address_on(GetParam().address)).open("later").size(), 4_KiB);

  cable.add_device(cable.far);
  EXPECT_TRUE(eventually(client, [&] { return far_port_is_up() == true; }));
  EXPECT_TRUE(eventually(client, [&] { return static_cast<bool>(reads(cabled)); }));
  EXPECT_EQ(connect().open("later").size(), 4_KiB);
}

TEST_P(Cabled, OneReadUsesTwoDevicesAndEndsWholeWhenEitherIsRemoved) {
  Cable second(GetParam().driver, true);
  const Region large = Region::create(12_MiB);
  fill_pattern(large.bytes());
  Server both({.listen = {cable.far.address + ":0", second.far.address + ":0"}, .token = lab_token, .max_clients = 16});
  both.publish("large", large);
  both.start();
  const Connection connection = client.connect(both.addresses()[0]);
  const RemoteRegion remote = connection.open("large");
  const Buffer into = client.allocate(large.size());
  const auto carried = [&](const Cable& each) {
    std::uint64_t bytes = 0;
    for (const LinkInfo& link : connection.info().links)
      bytes += link.address.starts_with(each.far.address) ? link.bytes : 0;
    return bytes;
  };
  for (Cable* const lost : {&second, &cable}) {
    ASSERT_TRUE(eventually(
        client,
        [&, first = carried(cable), other = carried(second)] {
          remote.read(0, into.bytes());
          return carried(cable) > first && carried(second) > other;
        },
        60s));
    clear(into.bytes());
    lost->cut(true);  // So that the read is still under way when the device goes.
    auto read = remote.async_read(0, into.bytes());
    EXPECT_FALSE(read.wait_for(100ms));
    remove_device(lost->far);
    read.wait();
    EXPECT_TRUE(has_pattern(into.bytes()));
    lost->cut(false);
    lost->add_device(lost->far);
  }
}

TEST_P(Cabled, AClientWithALargerMtuTakesTheServers) {
  shell("ip link set " + cable.near.name + " mtu 9000");
  const RemoteRegion remote = connect().open("shared");
  remote.write(0, pattern(region.size()));
  EXPECT_TRUE(reads(remote));
}

// Soft-RoCE numbers a device's queue pairs in order, so the next number tells how many there have been.
TEST_P(Cabled, NoQueuePairIsMadeForAClientWithoutAProof) {
  if (GetParam().driver != soft_roce.driver) GTEST_SKIP() << "Soft-iWARP reuses numbers, which hides the count";
  const auto newest_number = [&] {
    return std::stoul(shell("rdma resource show qp link " + cable.far.name + "/1 | cut -d' ' -f4 | sort -n | tail -1"));
  };
  const Connection first = connect();
  const auto before = newest_number();
  for (const char* token : {"", "a token, but not the right one"}) {
    const Client stranger({.token = token, .transport = Transport::rdma});
    for (int attempt = 0; attempt < 5; ++attempt) {
      EXPECT_TRUE(fails(Errc::unauthenticated, [&] { (void)stranger.connect(address_on(cable.far.address)); }));
    }
  }
  const Connection second = connect();
  EXPECT_EQ(newest_number(), before + 1);
}

LONGARM_ON_EACH_DEVICE(Cabled);

}  // namespace
}  // namespace longarm::test
