// Which links a client picks, on made-up hosts.

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "client/rails/link_plan.hpp"
#include "client/rails/stripe_queue.hpp"

namespace longarm::test {
namespace {

SocketAddress at(std::string_view text) { return HostAndPort::parse(text, 0).numeric().value(); }

using Picked = std::vector<std::string>;

/// Each interface has a subnet of 256 addresses, and the default route is the first's.
Picked picked(const std::vector<std::string>& own, std::string_view in_use, const std::vector<std::string>& offered,
              Transport transport = Transport::tcp) {
  detail::HostNetwork host{.addresses{}};
  for (const std::string& address : own)
    host.addresses.push_back({"eth" + std::to_string(host.addresses.size()), at(address), true, at("255.255.255.0")});
  host.addresses.push_back({"lo", at("127.0.0.1"), true, at("255.0.0.0")});
  host.source_for = [&](const SocketAddress& peer) {
    const auto on_link = std::ranges::find_if(host.addresses, [&](const auto& each) { return each.reaches(peer); });
    return (on_link != host.addresses.end() ? *on_link : host.addresses.front()).address;
  };
  Picked links;
  for (const auto& link : detail::plan_links(at(in_use), transport, offered, host))
    links.push_back(link.source.interface + " " + link.address.host());
  return links;
}

TEST(LinkPlans, PairEachInterfaceWithAnAddressInItsSubnet) {
  EXPECT_EQ(picked({"10.0.0.1", "10.0.1.1", "10.0.2.1"}, "10.0.1.2:7", {"10.0.2.2:7", "10.0.1.2:7", "10.0.0.2:7"}),
            (Picked{"eth1 10.0.1.2", "eth2 10.0.2.2", "eth0 10.0.0.2"}));
  EXPECT_EQ(picked({"10.0.0.1", "10.0.0.2"}, "10.0.0.8:7", {"10.0.0.8:7", "10.0.0.9:7", "10.0.0.10:7"}),
            (Picked{"eth0 10.0.0.8", "eth1 10.0.0.9"}));
}

TEST(LinkPlans, TakeARouteOnlyForAnInterfaceThatHasNothingNearer) {
  EXPECT_EQ(picked({"10.0.0.1", "10.0.1.1"}, "10.0.1.2:7", {"10.9.0.2:7", "10.8.0.2:7"}),
            (Picked{"eth1 10.0.1.2", "eth0 10.9.0.2"}));
  EXPECT_EQ(picked({"10.0.0.1", "10.0.1.1"}, "10.0.1.2:7", {"10.9.0.2:7", "10.0.0.2:7"}),
            (Picked{"eth1 10.0.1.2", "eth0 10.0.0.2"}));
}

TEST(LinkPlans, NeverLeadFromOrToLoopbackOrToThisHostOrToAName) {
  EXPECT_EQ(picked({"10.0.0.1"}, "127.0.0.1:7", {"10.0.0.2:7"}), (Picked{"lo 127.0.0.1"}));
  EXPECT_EQ(picked({"10.0.0.1", "172.17.0.1"}, "10.0.0.2:7",
                   {"127.0.0.1:7", "172.17.0.1:7", "0.0.0.0:7", "localhost:7", "[", ""}),
            (Picked{"eth0 10.0.0.2"}));
}

TEST(LinkPlans, WithinOneHostOnlyCardsAreWorthASecondLink) {
  const std::vector<std::string> own{"10.0.0.1", "10.0.1.1"};
  EXPECT_EQ(picked(own, "10.0.0.1:7", {"10.0.1.1:7"}), (Picked{"eth0 10.0.0.1"}));
  EXPECT_EQ(picked(own, "10.0.0.1:7", {"10.0.1.1:7"}, Transport::rdma), (Picked{"eth0 10.0.0.1", "eth1 10.0.1.1"}));
}

TEST(LinkPlans, GpuMemoryGoesByTheNearestCardThatIsUp) {
  const DevicePlace gpu{"/sys/devices/pci0000:00/0000:00:01.0/0000:02:00.0", 0};
  const std::vector<DevicePlace> cards{{"/sys/devices/pci0000:80/0000:80:01.0/0000:81:00.0", 1},
                                       {"/sys/devices/pci0000:40/0000:40:01.0/0000:41:00.0", 0},
                                       {"/sys/devices/pci0000:00/0000:00:01.0/0000:03:00.0", 0}};
  std::vector<std::shared_ptr<detail::Rail>> rails;
  rails.reserve(cards.size());
  for (const DevicePlace& card : cards) rails.push_back(std::make_shared<detail::Rail>(card.path, card, [] {}));
  detail::StripeQueue queue(rails[0]);
  const ConnectionInfo connection;
  for (const auto& rail : rails) {
    queue.add_rail(rail, at("10.0.0.2:7"));
    queue.set_connection(*rail, &connection);
  }
  std::array<std::byte, 8> bytes{};
  const auto job = std::make_shared<detail::StripedJob>();
  job->gpu = &gpu;
  job->untaken.add({0, bytes});
  queue.add_job(job);
  for (std::size_t nearest = rails.size(); nearest-- > 0;) {
    for (std::size_t index = 0; index < rails.size(); ++index)
      EXPECT_EQ(queue.next_job(*rails[index]) == job, index == nearest);
    queue.set_connection(*rails[nearest], nullptr);
  }
}

TEST(LinkPlans, AThreadKeepsToItsCardsCores) {
  cpu_set_t cores;
  ASSERT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  int last = CPU_SETSIZE - 1;
  while (!CPU_ISSET(last, &cores)) --last;
  const std::filesystem::path card = std::filesystem::path(testing::TempDir()) / ("card" + std::to_string(getpid()));
  std::filesystem::create_directory(card);
  std::ofstream(card / "numa_node") << "1\n";
  std::ofstream(card / "local_cpulist") << last << '-' << last + 3 << ",4000\n";
  std::thread([&] {
    DevicePlace::at(card).move_thread_here();
    EXPECT_EQ(sched_getaffinity(0, sizeof cores, &cores), 0);
  }).join();
  std::filesystem::remove_all(card);
  EXPECT_EQ(CPU_COUNT(&cores), 1);
  EXPECT_TRUE(CPU_ISSET(last, &cores));
}

}  // namespace
}  // namespace longarm::test
