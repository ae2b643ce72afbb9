// What cards do and the software devices don't, staged by standing between the fabric and rdma-core.
#include <sys/resource.h>

#include <atomic>
#include <map>
#include <mutex>

#include "fabric/verbs/rdma_core.hpp"
#include "lab/guest.hpp"

namespace longarm::test {
namespace {

using fabric::verbs::core;

/// Each test runs in a process of its own, and changes `core` before anything else uses it.
class Quirks : public OnEachDevice {
 protected:
  Quirks() {
    fabric::verbs::load_rdma_core();
    real = core;
  }

  [[nodiscard]] Server serve(const NetworkOptions& network = {}) const {
    Server server({.listen = {GetParam().address + ":0"},
                   .allow_anyone = true,
                   .transport = Transport::rdma,
                   .threads = 1,
                   .max_clients = 4,
                   .network = network});
    server.publish("open", Region::create(12_KiB));
    server.start();
    return server;
  }

  static inline fabric::verbs::RdmaCore real;
  static inline std::mutex mutex;  // Guards what the stand-ins record.
};

using RoceQuirks = Quirks;

TEST_P(Quirks, EmptyRequestsHaveOneBufferAndAvoidKeysZeroAndOne) {
  static std::atomic<int> empty = 0;
  static decltype(ibv_context_ops::post_send) post_send = nullptr;
  core.ibv_alloc_pd = [](ibv_context* context) {
    if (post_send != nullptr) return real.ibv_alloc_pd(context);
    post_send = context->ops.post_send;
    context->ops.post_send = [](ibv_qp* pair, ibv_send_wr* request, ibv_send_wr** refused) {
      const bool transfer = request->opcode == IBV_WR_RDMA_READ || request->opcode == IBV_WR_RDMA_WRITE;
      if (transfer && (request->num_sge == 0 || request->sg_list->length == 0)) {
        EXPECT_EQ(request->num_sge, 1);
        EXPECT_GT(std::min(request->sg_list->lkey, request->wr.rdma.rkey), 1U);
        ++empty;
      }
      return post_send(pair, request, refused);
    };
    return real.ibv_alloc_pd(context);
  };
  // With no byte to read in place of nothing, as on a card. Soft-iWARP is idle here, so it answers an empty READ.
  core.ibv_query_device = [](ibv_context* context, ibv_device_attr* device) {
    const int result = real.ibv_query_device(context, device);
    if (context->device->transport_type == IBV_TRANSPORT_IWARP) device->vendor_id = 0x1425;
    return result;
  };
  const Server server = serve();
  const Client client({.transport = Transport::rdma});
  const Connection idle = client.connect(server.addresses().at(0));
  EXPECT_TRUE(eventually(client, [&] { return empty > 0; }));
  EXPECT_EQ(idle.call("echo", "in").result, "in");
  EXPECT_EQ(server.status().counters.connections_accepted, 1U);
}

TEST_P(RoceQuirks, OrderingIsRelaxedUnlessPeersMayWrite) {
  static std::map<std::size_t, unsigned> access_by_size;
  core.ibv_reg_mr_iova2 = [](ibv_pd* domain, void* start, std::size_t size, std::uint64_t iova, unsigned access) {
    const std::lock_guard lock(mutex);
    access_by_size[size] = access;
    return real.ibv_reg_mr_iova2(domain, start, size, iova, access);
  };
  std::vector<std::byte> fixed(12'001);
  Server server = serve();
  server.publish("fixed", Region::wrap(fixed, Access::read));
  const Client client({.transport = Transport::rdma});
  const Connection connection = client.connect(server.addresses().at(0));
  const Buffer sink = client.allocate(12'003);
  connection.open("fixed").read(0, sink.slice(0, 12'001));
  const std::lock_guard lock(mutex);
  EXPECT_EQ(access_by_size.at(12_KiB) & IBV_ACCESS_RELAXED_ORDERING, 0U);
  EXPECT_NE(access_by_size.at(12'001) & IBV_ACCESS_RELAXED_ORDERING, 0U);
  EXPECT_NE(access_by_size.at(12'003) & IBV_ACCESS_RELAXED_ORDERING, 0U);
}

TEST_P(RoceQuirks, EfaultAtTheLockedMemoryLimitNamesTheLimit) {
  core.ibv_reg_mr_iova2 = [](ibv_pd* domain, void* start, std::size_t size, std::uint64_t iova, unsigned access) {
    ibv_mr* made = real.ibv_reg_mr_iova2(domain, start, size, iova, access);
    if (made == nullptr) errno = EFAULT;
    return made;
  };
  const rlimit limit{8_MiB, 8_MiB};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  ASSERT_EQ(setuid(65534), 0);
  Server server = serve();
  EXPECT_TRUE(fails(Errc::host_limit, [&] { server.publish("large", Region::create(9_MiB)); }, {"ulimit -l"}));
}

TEST_P(RoceQuirks, AQueueTooDeepForAConnectXIsRefusedWithItsRealLimit) {
  core.ibv_query_device = [](ibv_context* context, ibv_device_attr* device) {
    const int result = real.ibv_query_device(context, device);
    device->vendor_id = 0x02c9;
    device->max_qp_wr = 32768;
    return result;
  };
  const Server server = serve();
  EXPECT_TRUE(fails(
      Errc::device_limit,
      [&] { (void)Client({.transport = Transport::rdma, .queue_depth = 6000}).connect(server.addresses().at(0)); },
      {"allows 5459"}));
}

TEST_P(RoceQuirks, AnAddressChangeMakesTheServerListenAgain) {
  static std::atomic<int> listens = 0;
  core.rdma_listen = [](rdma_cm_id* id, int backlog) {
    ++listens;
    return real.rdma_listen(id, backlog);
  };
  // The first request turns into the event, as if it were lost in the failover.
  core.rdma_get_cm_event = [](rdma_event_channel* channel, rdma_cm_event** event) {
    static std::atomic<bool> changed = false;
    const int result = real.rdma_get_cm_event(channel, event);
    if (result != 0 || (*event)->event != RDMA_CM_EVENT_CONNECT_REQUEST || changed.exchange(true)) return result;
    (*event)->event = RDMA_CM_EVENT_ADDR_CHANGE;
    real.rdma_destroy_id(std::exchange((*event)->id, (*event)->listen_id));
    return result;
  };
  const Server server = serve();
  const Client client({.transport = Transport::rdma});
  const Connection during = client.connect(server.addresses().at(0));
  ASSERT_TRUE(eventually(client, [&] { return listens > 1; }));
  EXPECT_EQ(Client({.transport = Transport::rdma}).connect(server.addresses().at(0)).call("echo", "in").result, "in");
  EXPECT_EQ(during.call("echo", "in").result, "in");
}

TEST_P(RoceQuirks, TheClientsNetworkOptionsReachTheServersEndOfTheConnection) {
  static ibv_qp_attr sending{};
  static ibv_qp_attr receiving{};
  core.rdma_accept = [](rdma_cm_id* id, rdma_conn_param* offer) {
    const std::lock_guard lock(mutex);
    int mask = 0;
    receiving.qp_state = IBV_QPS_RTR;
    sending.qp_state = IBV_QPS_RTS;
    EXPECT_EQ(real.rdma_init_qp_attr(id, &receiving, &mask), 0);
    EXPECT_EQ(real.rdma_init_qp_attr(id, &sending, &mask), 0);
    return real.rdma_accept(id, offer);
  };
  const Server server = serve({.ack_timeout = 15});
  const Client client({.transport = Transport::rdma, .network = {.traffic_class = 106, .service_level = 3}});
  const std::vector<std::byte> written = pattern(12_KiB);
  std::vector<std::byte> read(written.size());
  const RemoteRegion region = client.connect(server.addresses().at(0)).open("open");
  region.write(0, written);
  region.read(0, read);
  EXPECT_TRUE(has_pattern(read));
  const std::lock_guard lock(mutex);
  EXPECT_EQ(receiving.ah_attr.grh.traffic_class, 106);
  EXPECT_EQ(receiving.ah_attr.sl, 3);
  EXPECT_EQ(sending.timeout, 15);
}

LONGARM_ON_EACH_DEVICE(Quirks);
INSTANTIATE_TEST_SUITE_P(, RoceQuirks, testing::Values(soft_roce));

}  // namespace
}  // namespace longarm::test
