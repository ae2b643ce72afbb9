// Many clients, as the kernel counts them. Server and clients share a device, so the counts cover both.
#include <iostream>
#include <map>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/units.hpp"
#include "lab/guest.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class Crowd : public OnEachDevice {
 protected:
  Crowd() {
    fill_pattern(region.bytes());
    server.publish("shared", region);
    server.handle("slow", parked.handler());
    server.start();
    const std::string registrations = shell("rdma resource show mr | grep " + GetParam().name);
    server_domain = std::to_string(std::stoul(registrations.substr(registrations.find(" pdn ") + 5)));
  }

  /// They all connect at once.
  void grow_to(std::size_t count) {
    std::vector<Operation<Connection>> connecting;
    while (connections.size() + connecting.size() < count) connecting.push_back(client.async_connect(address()));
    std::vector<Operation<RemoteRegion>> opening;
    opening.reserve(connecting.size());
    for (auto& operation : connecting)
      opening.push_back(connections.emplace_back(operation.wait()).async_open("shared"));
    for (auto& operation : opening) regions.push_back(operation.wait());
  }

  void read_on_all() {
    fill_pattern(buffer.bytes(), 1);
    std::vector<Operation<void>> reads;
    for (const RemoteRegion& remote : regions) {
      const std::size_t offset = reads.size() * slice;
      reads.push_back(remote.async_read(offset, buffer.bytes().subspan(offset, slice)));
    }
    wait_all(reads);
    EXPECT_TRUE(has_pattern(buffer.bytes().first(regions.size() * slice)));
  }

  void call_on_all() {
    std::vector<Operation<Reply>> calls;
    calls.reserve(connections.size());
    for (const Connection& each : connections) calls.push_back(each.async_call("slow", std::to_string(calls.size())));
    ASSERT_TRUE(eventually(
        client, [&] { return parked.size() == calls.size(); }, 60s));
    while (parked.size() > 0) {
      Call call = parked.take(client);
      call.reply(std::string(call.args().text()));
    }
    for (std::size_t i = 0; i < calls.size(); ++i) ASSERT_EQ(calls[i].wait().result, std::to_string(i));
  }

  [[nodiscard]] std::map<std::string, unsigned> shared_objects() const {
    std::map<std::string, unsigned> counts;
    for (const char* kind : {"pd", "cq"}) counts[kind] = kernel_objects(GetParam(), kind);
    // Listing a shared receive queue that has thousands of queue pairs never ends, so this takes the summary's count.
    const std::string summary = shell("rdma resource show | grep " + GetParam().name);
    counts["srq"] = static_cast<unsigned>(std::stoul(summary.substr(summary.find(" srq ") + 5)));
    // A client's own receive buffers grow with its connections.
    counts["mr"] = kernel_objects(GetParam(), "mr pdn " + server_domain);
    return counts;
  }

  /// Soft-iWARP has no such counters: there, a missing receive ends the connection.
  static std::string receiver_not_ready_counts() {
    return shell("cat /sys/class/infiniband/rxe0/ports/1/hw_counters/*rnr*");
  }

  [[nodiscard]] std::string address() const { return server.addresses()[0]; }

  /// Under emulation this takes minutes, so a run that is out of time should say where it was.
  void reached(std::string_view step) const {
    std::cout << format_duration(Clock::now() - began) << ": " << step << std::endl;
  }

  TimePoint began = Clock::now();
  static constexpr std::size_t crowd = 2000;
  static constexpr std::size_t slice = 64;
  Region region = Region::create(crowd * slice, Access::read);
  Server server{{.listen = {GetParam().address + ":0"}, .allow_anyone = true, .transport = Transport::rdma}};
  std::string server_domain;
  ParkedCalls parked;
  Client client{{.transport = Transport::rdma, .timeout = 100s}};
  Buffer buffer = client.allocate(region.size());
  std::vector<Connection> connections;
  std::vector<RemoteRegion> regions;
};

TEST_P(Crowd, TwoThousandClientsShareTheDeviceAndLeaveNothingBehind) {
  grow_to(1);
  read_on_all();
  const auto for_one = shared_objects();
  const unsigned ids = kernel_objects(GetParam(), "cm_id");
  const std::uint64_t descriptors = descriptors_in_use();
  const std::string not_ready = receiver_not_ready_counts();
  for (const auto& [kind, count] : for_one) ASSERT_GT(count, 0U) << kind;
  ASSERT_EQ(kernel_objects(GetParam(), "qp"), 2U);

  grow_to(crowd);
  reached("all are connected");
  read_on_all();
  reached("all have read");
  EXPECT_EQ(shared_objects(), for_one);
  EXPECT_EQ(used(server.status().devices, &DeviceStatus::queue_pairs), crowd);

  const std::uint64_t accepted = server.status().counters.connections_accepted;
  call_on_all();
  reached("all have called");
  EXPECT_EQ(receiver_not_ready_counts(), not_ready);
  EXPECT_EQ(server.status().counters.connections_accepted, accepted) << "a connection was dropped and made again";
  EXPECT_EQ(server.status().clients.size(), crowd);

  regions.erase(regions.begin() + 1, regions.end());
  connections.erase(connections.begin() + 1, connections.end());
  reached("all but one have left");
  EXPECT_TRUE(eventually(
      client, [&] { return server.status().clients.size() == 1; }, 30s));
  reached("the server has let them go");
  {
    const Program killed =
        start_longarm("bench read --transport rdma --clients 100 --size 64 --seconds 60 " + address() + "/shared");
    EXPECT_TRUE(eventually(
        client, [&] { return server.status().clients.size() == 101; }, 30s));
  }
  EXPECT_TRUE(eventually(client, [&] { return server.status().clients.size() == 1; }));
  EXPECT_TRUE(eventually(client, [&] { return kernel_objects(GetParam(), "qp") == 2; }));
  EXPECT_EQ(kernel_objects(GetParam(), "cm_id"), ids);
  EXPECT_EQ(descriptors_in_use(), descriptors);
  read_on_all();
}

LONGARM_ON_EACH_DEVICE(Crowd);

}  // namespace
}  // namespace longarm::test
