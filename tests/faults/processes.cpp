// Either side is killed, frozen or restarted, at seeded moments. `--gtest_random_seed=N` picks others.

#include <sys/wait.h>

#include <random>

#include "support/process.hpp"
#include "support/relay.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

enum class Fault { kill, freeze, restart };

constexpr const char* trial_token = "a token for the trials";
constexpr std::size_t slot_size = 128_KiB;
constexpr std::size_t slot_count = 18;
/// Where in the pattern a slot is refilled from once its operation has ended, and where writes come from.
constexpr std::uint64_t refill_position = 30'000;
constexpr std::uint64_t write_position = 40'000;
constexpr Duration trial_timeout = 250ms;

/// A client's reads, writes and calls, each with a slot of memory, and what must hold however they end.
class Workload {
 public:
  Workload(Transport transport, Duration timeout)
      : timeout_(timeout), client_({.token = trial_token, .transport = transport}) {}

  /// `on_end` is told how many operations have ended.
  void run(const std::function<void(std::size_t)>& on_end) {
    for (std::size_t index = 0; index < slot_count; ++index) start(index, on_end);
    EXPECT_TRUE(eventually(
        client_, [&] { return ended_ == slot_count; }, timeout_ + 10s))
        << "operations hang";
  }

  void open(const std::string& address, Duration timeout) {
    node_ = client_.connect(address, {timeout});

    data_ = node_->open("data", {.timeout = timeout});
    scratch_ = node_->open("scratch", {.timeout = timeout});
  }

  /// For when a server runs again. `first_id` is that of the first, whose generation was 0.
  void verify(const std::string& address, std::uint64_t first_id) {
    const Connection fresh = client_.connect(address);
    const std::uint64_t id = fresh.info().server_id;
    std::vector<std::byte> bytes(slot_count * slot_size);
    fresh.open("scratch").read(0, bytes);
    if (scratch_ && scratch_->info().id == fresh.open("scratch").info().id) {
      for (std::size_t index = 1; index < slot_count; index += 3) {
        const ConstBytes stored = std::span(bytes).subspan(index * slot_size, slot_size);
        EXPECT_TRUE(!succeeded_.at(index) || has_pattern(stored, write_position)) << "an acknowledged write is missing";
        EXPECT_FALSE(has_pattern(stored.last(64), refill_position + slot_size - 64)) << "a refilled buffer was sent";
      }
    } else {
      EXPECT_TRUE(is_zero(bytes)) << "an old handle wrote to a new server";
    }
    if (data_) verify_handle(data_->info().id == fresh.open("data").info().id, id == first_id ? 0 : 1);
    for (std::size_t index = 0; index < slot_count && ended_ > 0; ++index) {
      EXPECT_EQ(ends_.at(index), 1);
      EXPECT_TRUE(has_pattern(slot(index), refill_position)) << "a buffer was touched after its operation ended";
    }
    EXPECT_EQ(read_generation_[0] * read_generation_[1], 0) << "one handle read two servers";
  }

 private:
  Bytes slot(std::size_t index) {
    return (index % 2 == 0 ? pinned_.bytes() : Bytes(plain_)).subspan(index * slot_size, slot_size);
  }

  void start(std::size_t index, const std::function<void(std::size_t)>& on_end) {
    const auto finish = [this, index, &on_end](auto result) {
      ++ends_.at(index);
      succeeded_.at(index) = result.ok();
      if (result && index % 3 == 0) {
        const bool first = has_pattern(slot(index), 0);
        EXPECT_TRUE(first || has_pattern(slot(index), 1));
        ++read_generation_.at(first ? 0 : 1);
      }
      fill_pattern(slot(index), refill_position);
      on_end(++ended_);
    };
    fill_pattern(slot(index), write_position);
    if (index % 3 == 0) return data_->async_read(0, slot(index), {timeout_}).on_done(finish);
    if (index % 3 == 1) return scratch_->async_write(index * slot_size, slot(index), {timeout_}).on_done(finish);
    node_->async_call("echo", {}, {slot(index), slot(index), timeout_}).on_done(finish);
  }

  void verify_handle(bool same_server, std::uint64_t generation) {
    std::array<std::byte, 64> bytes{};
    const auto read = [&] { data_->read(0, bytes); };
    std::optional<Error> error = error_of(read);
    if (error && error->errc() == Errc::connection_lost) error = error_of(read);
    if (same_server) {
      EXPECT_FALSE(error) << error->what();
      EXPECT_TRUE(has_pattern(bytes, generation));
    } else {
      EXPECT_TRUE(error && error->errc() == Errc::stale) << "an old handle read a new server";
    }
  }

  Duration timeout_;
  Client client_;
  Buffer pinned_ = client_.allocate(slot_count * slot_size);
  std::vector<std::byte> plain_ = std::vector<std::byte>(slot_count * slot_size);
  std::optional<Connection> node_;
  std::optional<RemoteRegion> data_;
  std::optional<RemoteRegion> scratch_;
  std::array<int, slot_count> ends_{};
  std::array<bool, slot_count> succeeded_{};
  std::array<int, 2> read_generation_{};
  std::size_t ended_ = 0;
};

class Processes : public Scene {
 protected:
  Processes() { server_options.token = client_options.token = trial_token; }

  [[nodiscard]] Child child_server(const std::string& listen, std::uint64_t generation) const {
    return Child::server(listen, *server_options.transport, generation, trial_token);
  }

  /// On tcp, counts of bytes: one at and one inside each step of connecting and opening, and some in the transfers.
  /// Elsewhere, counts of operations that have ended.
  std::vector<std::uint64_t> moments(std::size_t every) {
    std::mt19937_64 random(testing::GTEST_FLAG(random_seed));
    const std::uint64_t midway = 2 + random() % (slot_count / 2);
    if (GetParam() == Medium::device) return {midway};
    if (GetParam() != Medium::tcp) return {1, midway};
    const Child server = child_server("127.0.0.1:0", 0);
    const Relay relay(server.address());
    Workload(Transport::tcp, 15s).open(relay.address(), 15s);
    EXPECT_EQ(relay.overheard().find(trial_token), std::string::npos);
    std::vector<std::uint64_t> all;
    std::uint64_t start = 0;
    for (const std::uint64_t end : relay.turns()) {
      all.push_back(start);
      if (all.size() % every == 0) all.push_back(start + 1 + random() % (end - start - 1));
      start = end;
    }
    EXPECT_GE(all.size(), 8U);
    for (int i = 0; i < 5; ++i) all.push_back(start + random() % (slot_count * slot_size));
    return all;
  }

  void harm_the_server(Fault fault) {
    int harmed = 0;
    for (const std::uint64_t moment : moments(fault == Fault::freeze ? 3 : 1)) {
      SCOPED_TRACE(fmt::format("at {}", moment));
      Child server = child_server(server_options.listen.at(0), 0);
      const std::string where = server.address();
      const std::uint64_t first_id = client().connect(where).info().server_id;
      const auto harm = [&] {
        ++harmed;
        fault == Fault::freeze ? server.freeze() : server.kill();
        if (fault == Fault::restart) server = child_server(where, 1);
      };
      std::mutex mutex;
      bool over = false;
      const auto harm_in_time = [&] {
        const std::lock_guard lock(mutex);
        if (!over) harm();
      };
      std::optional<Relay> relay;
      if (GetParam() == Medium::tcp) relay.emplace(where, moment, harm_in_time);
      Workload workload(*client_options.transport, GetParam() == Medium::device ? 3s : trial_timeout);
      if (!relay) {
        workload.open(where, 15s);
        workload.run([&](std::size_t ended) {
          if (ended == moment) harm();
        });
      } else if (!error_of([&] { workload.open(relay->address(), trial_timeout); })) {
        workload.run([](std::size_t) {});
      }
      {
        const std::lock_guard lock(mutex);
        over = true;
        server.thaw();
        if (server.pid() == 0) server = child_server(where, 1);
      }
      workload.verify(where, first_id);
    }
    // On a busy machine a trial may time out before its moment comes.
    EXPECT_GT(harmed, GetParam() == Medium::tcp ? 4 : 0);
  }

  void harm_clients(Fault fault) {
    const Bytes into = memory(64_KiB, true);
    publish_pattern("data", child_region_size);
    const RemoteRegion data = connection().open("data");
    for (const std::uint64_t moment : moments(1)) {
      SCOPED_TRACE(fmt::format("at {}", moment));
      publish_zeros("scratch", child_region_size);
      std::mutex mutex;
      std::optional<Child> victim;
      const auto harm = [&] {
        const std::lock_guard lock(mutex);
        fault == Fault::freeze ? victim->freeze() : victim->kill();
      };
      std::optional<Relay> relay;
      {
        const std::lock_guard lock(mutex);
        if (GetParam() == Medium::tcp) relay.emplace(address(), moment, harm);
        victim = Child::busy_client(relay ? relay->address() : address(), *client_options.transport, trial_token);
      }
      if (relay) {
        ASSERT_TRUE(eventually([&] { return relay->tripped(); }));
      } else {
        ASSERT_EQ(victim->hear(), "working");
        std::this_thread::sleep_for(Duration(moment));
        harm();
      }
      data.read(0, into);
      EXPECT_TRUE(has_pattern(connection().call("echo", {}, {.input = into, .output = into}).output));
      if (fault == Fault::freeze) server().revoke("scratch");
      victim->kill();
      EXPECT_TRUE(eventually([&] {
        const ServerStatus status = server().status();
        return status.clients.size() == 1 && status.call_input.used == 0;
      }));
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Processes, testing::ValuesIn(media({Medium::tcp, Medium::local})), medium_name);

TEST_P(Processes, OperationsEndOnceAndInTimeWhenTheServerIsKilled) { harm_the_server(Fault::kill); }
TEST_P(Processes, NoAcknowledgedWriteIsMissingWhenTheServerIsFrozen) { harm_the_server(Fault::freeze); }
TEST_P(Processes, NoOldHandleReachesAServerThatIsRestarted) { harm_the_server(Fault::restart); }
TEST_P(Processes, AKilledClientIsFreedAndItsSuccessorGetsIn) { harm_clients(Fault::kill); }
TEST_P(Processes, AFrozenClientHoldsUpNeitherOthersNorARevoke) { harm_clients(Fault::freeze); }

TEST_P(Processes, NothingSucceedsAgainstAKilledServer) {
  Child server = child_server(server_options.listen.at(0), 0);
  const Connection node = client().connect(server.address());
  const RemoteRegion scratch = node.open("scratch");
  auto call = node.async_call("park", {}, {.timeout = 1h});
  run_for(client(), 20ms);
  server.kill();
  const auto gone = {Errc::stale, Errc::connection_lost, Errc::unreachable, Errc::timed_out};
  EXPECT_TRUE(fails(gone, [&] { scratch.write(0, "lost", {trial_timeout}); }));
  EXPECT_TRUE(fails(gone, [&] { scratch.read(0, memory(8, true), {trial_timeout}); }));
  EXPECT_TRUE(fails(gone, [&] { scratch.fetch_add(0, 1, {trial_timeout}); }));
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { call.wait(); }));
}

TEST_P(Processes, AForkedChildThatExitsLeavesTheParentsConnectionsWorking) {
  auto own_server = std::make_optional<Server>(server_options);
  own_server->publish("data", Region::create(64_KiB));
  own_server->handle("park", parked.handler());
  own_server->start();
  auto own_client = std::make_optional<Client>(client_options);
  std::optional node = own_client->connect(own_server->addresses().at(0));
  std::optional data = node->open("data");
  std::optional buffer = own_client->allocate(64_KiB);
  std::optional call = node->async_call("park", {}, {.input = *buffer});
  std::optional running = parked.take(*own_client);

  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(10);
    running.reset();  // As returning from `main` would.
    call.reset();
    buffer.reset();
    data.reset();
    node.reset();
    own_client.reset();
    own_server.reset();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  running->reply("answered");
  EXPECT_EQ(call->wait().result, "answered");
  data->write(0, pattern(64_KiB));
  data->read(0, *buffer);
  EXPECT_TRUE(has_pattern(*buffer));
  EXPECT_EQ(own_server->status().counters.connections_accepted, 1U);
}

}  // namespace
}  // namespace longarm::test
