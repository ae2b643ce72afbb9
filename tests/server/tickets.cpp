// Who gets a region's descriptor.

#include <poll.h>

#include "base/socket_address.hpp"
#include "local/socket.hpp"
#include "server/local_offers.hpp"
#include "server/wire_scene.hpp"

namespace longarm::test {
namespace {

using State = wire::LocalOffer::State;

class LocalTickets : public WireScene {
 protected:
  wire::LocalOffer offer(std::string_view name, std::uint64_t host = local::host_identity()) {
    return open_region({.wants_local = true, .name = name, .host = host}).as<wire::OpenReply>().local;
  }
  static bool redeems(std::uint64_t socket_name, std::uint64_t ticket) {
    const Descriptor socket = local::present_ticket(socket_name, ticket);
    pollfd answered{socket.get(), POLLIN, 0};
    EXPECT_EQ(poll(&answered, 1, 15'000), 1);
    return local::receive_descriptors(socket.get()).has_value();
  }
};

INSTANTIATE_TEST_SUITE_P(, LocalTickets, testing::Values(Medium::local), medium_name);

TEST_P(LocalTickets, OnlyTheLatestWorksAndOnlyOnce) {
  publish_zeros("data", 16);
  const wire::LocalOffer earlier = offer("data");
  const wire::LocalOffer latest = offer("data");
  ASSERT_EQ(latest.state, State::offered);
  for (const std::uint64_t bad : {std::uint64_t{0}, latest.ticket + 1, earlier.ticket}) {
    EXPECT_FALSE(redeems(latest.socket, bad));
  }
  EXPECT_TRUE(redeems(latest.socket, latest.ticket));
  EXPECT_FALSE(redeems(latest.socket, latest.ticket));
}

TEST_P(LocalTickets, OneEndsWithItsConnectionOrItsRegion) {
  publish_zeros("data", 16);
  const wire::LocalOffer of_old_connection = offer("data");
  rogue.knock(address());
  ASSERT_TRUE(eventually([&] { return server().status().clients.size() == 1; }));
  EXPECT_FALSE(redeems(of_old_connection.socket, of_old_connection.ticket));
  const wire::LocalOffer of_revoked = offer("data");
  server().revoke("data");
  EXPECT_FALSE(redeems(of_revoked.socket, of_revoked.ticket));
}

TEST_P(LocalTickets, OneServersTicketIsNoGoodAtAnother) {
  publish_zeros("data", 16);
  const wire::LocalOffer here = offer("data");
  Server other(server_options);
  other.publish("data", Region::create(16));
  other.start();
  rogue.knock(other.addresses().at(0));
  const wire::LocalOffer there = offer("data");
  EXPECT_FALSE(redeems(here.socket, there.ticket));
  EXPECT_TRUE(redeems(there.socket, there.ticket));
}

TEST_P(LocalTickets, NoneIsSentToAClientOfAnotherHost) {
  publish_zeros("data", 16);
  const wire::LocalOffer refused = offer("data", local::host_identity() + 1);
  EXPECT_EQ(refused.state, State::other_host);
  EXPECT_EQ(refused.ticket | refused.socket, 0U);
  EXPECT_EQ(open_region({.name = "data"}).as<wire::OpenReply>().host, local::host_identity());
}

TEST_P(LocalTickets, AClientThatDoesNotKnowItsHostIsJudgedByItsAddress) {
  publish_zeros("data", 16);
  EXPECT_EQ(offer("data", 0).state, State::offered);

  detail::Tickets tickets;
  const auto region = std::make_shared<detail::ServedRegion>(detail::create_zeroed(1, Access::read), "",
                                                             std::make_shared<detail::StatusPage>());
  detail::UsageTable usage;
  const auto grant = region->grant("", Access::read, usage, "data");
  const auto state_for = [&](const SocketAddress& peer) {
    return detail::LocalOffers(&tickets, local::host_identity(), peer).offer(region, grant, 0).state;
  };
  EXPECT_EQ(state_for(HostAndPort::parse("203.0.113.77:1").numeric().value()), State::other_host);
  for (const InterfaceAddress& own : host_addresses()) EXPECT_EQ(state_for(own.address.with_port(1)), State::offered);
}

}  // namespace
}  // namespace longarm::test
