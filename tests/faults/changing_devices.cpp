// Devices that come late, come back or fail over, staged on the strict fabric.

#include "support/scene.hpp"

namespace longarm::test {
namespace {

class ChangingDevices : public testing::Test {
 protected:
  void serve(Transport transport) {
    server.emplace(ServerOptions{.listen = {"127.0.0.1:0"}, .transport = transport, .threads = 2, .max_clients = 8});
    server->publish("data", Region::wrap(served, Access::read));
    server->start();
  }

  [[nodiscard]] testing::AssertionResult is_read_by(Transport transport) const {
    std::vector<std::byte> bytes(served.size());
    const Client client({.transport = transport, .timeout = 20s});
    if (const auto error = error_of([&] { client.connect(server->addresses().at(0)).open("data").read(0, bytes); })) {
      return testing::AssertionFailure() << error->what();
    }
    return has_pattern(bytes);
  }

  /// "up" or "down" for each time that the server lists the card.
  [[nodiscard]] std::string card_state() const {
    std::string state;
    for (const DeviceStatus& device : server->status().devices) {
      if (device.transport == Transport::rdma) state += device.up ? "up" : "down";
    }
    return state;
  }

  StrictFabric strict{std::vector<CardModel>()};
  std::vector<std::byte> served = pattern(64_KiB);
  std::optional<Server> server;
};

TEST_F(ChangingDevices, OneThatComesLateIsServed) {
  serve(Transport::automatic);
  EXPECT_EQ(card_state(), "");
  strict.add(CardModel::rich());
  EXPECT_TRUE(is_read_by(Transport::rdma));
  EXPECT_EQ(card_state(), "up");
}

TEST_F(ChangingDevices, OneThatIsRemovedIsDownUntilItIsBackAndCanBeServed) {
  strict.add(CardModel::rich());
  serve(Transport::rdma);
  strict.remove(0);
  EXPECT_TRUE(eventually([&] { return strict.census(0) == Census(); })) << strict.census(0);
  EXPECT_EQ(card_state(), "down");

  strict.fail_call("register_memory", 1);  // The first try fails, and must leave nothing behind.
  strict.add(CardModel::rich());
  ASSERT_TRUE(eventually([&] { return strict.failed(); }));
  EXPECT_TRUE(is_read_by(Transport::rdma));
  EXPECT_EQ(card_state(), "up");
}

TEST_F(ChangingDevices, AListenerIsMadeAgainAfterAFailover) {
  strict.add(CardModel::rich());
  serve(Transport::rdma);
  strict.fail_over(0);
  EXPECT_TRUE(is_read_by(Transport::rdma));
}

TEST_F(ChangingDevices, AnIwarpCardWithAMappedPortLeavesTheTcpPortToTheServer) {
  CardModel card = CardModel::poor();
  card.capabilities.may_take_tcp_port = true;
  strict.add(card);
  serve(Transport::automatic);
  EXPECT_TRUE(is_read_by(Transport::tcp));
  EXPECT_TRUE(is_read_by(Transport::rdma));
}

TEST(NetworkOptions, ValuesOutOfRangeAreRefusedAtBothEnds) {
  const std::vector<std::pair<NetworkOptions, std::string_view>> wrong{{{.traffic_class = 256}, "0 to 255"},
                                                                       {{.service_level = 16}, "0 to 15"},
                                                                       {{.ack_timeout = 0}, "1 to 31"},
                                                                       {{.ack_timeout = 32}, "1 to 31"}};
  const NetworkOptions highest{.traffic_class = 255, .service_level = 15, .ack_timeout = 31, .crc = true};
  Server server({.listen = {"127.0.0.1:0"}, .network = highest});
  server.start();
  EXPECT_EQ(Client({.network = highest}).connect(server.addresses().at(0)).call("echo", "in").result, "in");
  for (const auto& each : wrong) {
    EXPECT_TRUE(fails(Errc::invalid_argument,
                      [&] { Server({.listen = {"127.0.0.1:0"}, .network = each.first}).start(); }, {each.second}));
    EXPECT_TRUE(fails(Errc::invalid_argument,
                      [&] { (void)Client({.network = each.first}).connect(server.addresses().at(0)); }, {each.second}));
  }
}

}  // namespace
}  // namespace longarm::test
