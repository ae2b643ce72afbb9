#include <random>

#include "client/connect/backoff.hpp"
#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

using Names = Fleet;

class AnyOrder : public Fleet {
 protected:
  static constexpr std::size_t workers = 64;

  void run_rounds() {
    for (unsigned seed = 0; seed < 20; ++seed) {
      SCOPED_TRACE(fmt::format("seed {}", seed));
      std::mt19937 random(seed);
      const auto delay = [&] { return Duration(random() % 100); };
      const std::string job = fmt::format("job{}.", seed);

      auto master = std::async(std::launch::async, [&, pause = delay()] {
        std::this_thread::sleep_for(pause);
        return greet_all(job, seed % 2 == 0);
      });
      std::vector<std::future<Server>> started;
      started.reserve(workers);
      for (std::size_t index = 0; index < workers; ++index) {
        started.push_back(std::async(std::launch::async, [this, name = job + std::to_string(index), pause = delay()] {
          std::this_thread::sleep_for(pause);
          Server server(named(name));
          server.handle("who", [name](Call call) { call.reply(name); });
          server.start();
          return server;
        }));
      }
      ASSERT_EQ(master.get(), workers);
    }
  }

 private:
  /// Returns how many workers answered to their own name.
  std::size_t greet_all(const std::string& job, bool count_first) {
    const Client master = client();
    if (count_first) {
      EXPECT_EQ(master.services(job, {.wait_for = workers}).size(), workers);
    }
    std::vector<Operation<Connection>> connecting;
    connecting.reserve(workers);
    for (std::size_t index = 0; index < workers; ++index) {
      connecting.push_back(master.async_connect("@" + job + std::to_string(index)));
    }
    std::size_t right = 0;
    for (std::size_t index = 0; index < workers; ++index) {
      if (connecting[index].wait().call("who").result == job + std::to_string(index)) ++right;
    }
    return right;
  }
};

TEST_F(AnyOrder, AMasterReaches64WorkersThroughADirectory) { run_rounds(); }

TEST_F(AnyOrder, AMasterReaches64WorkersThroughEtcd) {
  EtcdCluster etcd;
  etcd.start();
  registry_ = etcd.url();
  run_rounds();
}

TEST_F(Names, AWaitingClientNeverPausesForLong) {
  detail::Backoff backoff;
  for (int tries = 0; tries < 100; ++tries) {
    const TimePoint next = backoff.next();
    ASSERT_LT(next - Clock::now(), 200ms);
  }
}

TEST_F(Names, AWaitingClientConnectsWithin250MsOfItsServiceBeingReady) {
  // One waiter may look at the right moment by luck. Sixteen that started at different times don't all do so.
  const auto one_round_is_in_time = [&] {
    const Client waiter = client();
    std::vector<Operation<Connection>> connecting(16);
    for (auto& attempt : connecting) {
      attempt = waiter.async_connect("@late");
      test::run_for(waiter, 37ms);
    }
    test::run_for(waiter, 500ms);
    Server server(named("late"));
    server.start();
    const TimePoint ready = Clock::now();
    wait_all(connecting);
    return Clock::now() - ready < 250ms;
  };
  EtcdCluster etcd;
  etcd.start();
  for (const std::string& location : {std::string(registry_), etcd.url()}) {
    registry_ = location;
    EXPECT_TRUE(eventually(one_round_is_in_time, 40s)) << location;  // A busy machine can hold up any round.
  }
}

TEST_F(Names, AClientThatGivesUpSaysWhatItWaitedForAndWhatItSaw) {
  // On a busy machine it may give up before it has seen anything.
  const auto says = [](const std::function<void()>& action, std::initializer_list<std::string_view> words) {
    return eventually([&] { return static_cast<bool>(fails(Errc::timed_out, action, words)); });
  };
  serve({});
  const Client impatient = client(500ms);
  EXPECT_TRUE(says([&] { (void)impatient.connect("@absent"); }, {"absent", registry_}));
  EXPECT_TRUE(says([&] { (void)impatient.services("ori", {.wait_for = 3}); }, {"3 ", " 1"}));

  registry_ = EtcdCluster().url();
  EXPECT_TRUE(says([&] { (void)client(500ms).connect("@origin"); }, {"is etcd running"}));
}

TEST_F(Names, AKilledServersEntryMisleadsNobodyAndIsGoneWithin15Seconds) {
  EtcdCluster etcd;
  etcd.start();
  const std::vector<std::string> locations{registry_, etcd.url()};
  std::vector<TimePoint> killed;
  for (const std::string& location : locations) {
    registry_ = location;
    Program& victim = serve_apart("old");
    const ServiceInfo entry = client().services().at(0);
    victim.kill();
    killed.push_back(Clock::now());

    servers_.emplace_back(named("squatter", entry.addresses.at(0))).start();
    EXPECT_THROW((void)client(500ms).connect("@origin"), Error);
    EXPECT_THROW((void)client(500ms).connect(entry), Error);
    const Server& heir = serve({});
    ASSERT_EQ(client().services("origin").size(), 2U);
    for (int round = 0; round < 5; ++round) EXPECT_EQ(client().connect("@origin").info().server_id, heir.status().id);
  }
  for (std::size_t index = 0; index < locations.size(); ++index) {
    registry_ = locations[index];
    const auto left = std::chrono::ceil<Duration>(killed[index] + 15s - Clock::now());
    EXPECT_TRUE(eventually([&, watcher = client()] { return watcher.services("origin").size() == 1; }, left))
        << registry_;
  }
  servers_.clear();
}

TEST_F(Names, TransfersGoOnWhileEtcdIsDownAndServersAreFoundAgainAfterIt) {
  EtcdCluster etcd;
  etcd.start();
  registry_ = etcd.url();
  const std::string data = noise(2_MiB, 4);
  serve({{"data", loaded(data)}});
  const RemoteRegion region = client().connect("@origin").open("data");
  const Replicas replicas(client(), "@origin/data");

  etcd.member(0).freeze();
  std::string bytes(data.size(), '\0');
  for (const TimePoint end = Clock::now() + 1500ms; Clock::now() < end; std::this_thread::sleep_for(50ms)) {
    region.read(0, bytes);
    ASSERT_TRUE(bytes == data && read_whole(replicas) == data);
  }
  etcd.start();
  EXPECT_EQ(client(15s).connect("@origin").info().server_id, servers_.front().status().id);
  servers_.clear();
}

}  // namespace
}  // namespace longarm::stage
