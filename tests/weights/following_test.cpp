// Trainers and replicas on several servers under one name.

#include <future>
#include <list>

#include "registry/stage.hpp"
#include "weights/samples.hpp"

namespace longarm::weights {
namespace {

using Indexes = std::vector<std::size_t>;

class Following : public testing::Test {
 protected:
  Server& start_server() {
    Server& server = servers_.emplace_back(ServerOptions{
        .listen = {"127.0.0.1:0"}, .name = "trainer", .registry = scratch_ / "names", .threads = 1, .max_clients = 16});
    server.start();
    return server;
  }
  WeightsPublisher start_rank(unsigned rank, std::string run = {}, Duration timeout = 30s) {
    return {start_server(), "p", {.rank = rank, .world_size = 2, .run = std::move(run), .timeout = timeout}};
  }

  static Sample matrix(std::uint64_t seed) { return Sample::random("matrix", "F32", {8, 64}, seed); }
  static Sample half(unsigned rank, std::uint64_t seed) { return matrix(seed).columns(rank * 32UL, 32); }

  /// The follower's timeout is short, so that a test can see it wait in vain; this waits for as long as it takes.
  static Weights next_of(WeightsFollower& follower) {
    std::optional<Weights> next;
    test::eventually([&] { return !test::error_of([&] { next = follower.next(); }); }, 60s);
    return next.value();
  }
  static testing::AssertionResult has_nothing(WeightsFollower& follower, std::string_view why) {
    std::string said;
    const bool explained = test::eventually([&] {
      said = test::error_of([&] { (void)follower.next(); }).value().what();
      return said.find(why) != std::string::npos;
    });
    return testing::AssertionResult(explained) << said;
  }

  stage::Scratch scratch_;
  std::list<Server> servers_;
  Client client_{ClientOptions{.transport = Transport::tcp, .registry = scratch_ / "names"}};
  WeightsFollower follower_{client_, "@trainer/p", {.timeout = 300ms}};
};

TEST_F(Following, AVersionIsCompleteWhenEveryRankHasPublishedIt) {
  EXPECT_TRUE(has_nothing(follower_, "no server has that name"));
  WeightsPublisher first = start_rank(0);
  publish(first, {half(0, 1)});
  publish(first, {half(0, 2)});
  EXPECT_TRUE(has_nothing(follower_, "rank 1 of 2 is missing"));

  WeightsPublisher second = start_rank(1);
  publish(second, {half(1, 1)});
  EXPECT_TRUE(loads(next_of(follower_), {matrix(1)}));
  EXPECT_TRUE(has_nothing(follower_, "rank 1 is at version 1, and rank 0 at 2"));

  for (const std::uint64_t seed : {3, 4}) publish(first, {half(0, seed)});
  publish(second, {half(1, 2)});
  EXPECT_TRUE(has_nothing(follower_, "rank 1 is at version 2, and rank 0 at 4"));  // Rank 0 has dropped 2.
  for (const std::uint64_t seed : {3, 4}) publish(second, {half(1, seed)});
  EXPECT_TRUE(loads(Weights(client_, "@trainer/p"), {matrix(4)}));
  EXPECT_TRUE(loads(Weights(client_, "@trainer/p@3"), {matrix(3)}));
}

TEST_F(Following, ASlowReaderGetsTheNewestVersion) {
  WeightsPublisher publisher(start_server(), "p", {.keep = 5});
  WeightsFollower follower(client_, "@trainer/p");
  publish(publisher, {matrix(1)});
  EXPECT_EQ(follower.next().version().number(), 1U);
  publish(publisher, {matrix(2)});
  test::run_for(client_, 100ms);
  EXPECT_EQ(publish(publisher, {matrix(3)}, {.version = 70}), 70U);
  EXPECT_EQ(follower.next().version().number(), 70U);
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { publish(publisher, {}, {.version = 70}); }, {"more than"}));

  const Sample grown = Sample::random("matrix", "U8", {100, 1000}, 1);
  auto later = std::async(std::launch::async, [&] { return publish(publisher, {grown}); });
  EXPECT_TRUE(loads(follower.next(), {grown}));
  EXPECT_EQ(later.get(), 71U);
}

TEST_F(Following, ARestartedTrainersVersionsAreNotMixedWithTheOldOnes) {
  WeightsPublisher old_first = start_rank(0);
  WeightsPublisher old_second = start_rank(1);
  publish(old_first, {half(0, 1)});
  publish(old_second, {half(1, 1)});
  const Weights old = next_of(follower_);
  std::vector<Sample> held{matrix(1)};

  WeightsPublisher alone = start_rank(1, "", 2s);
  EXPECT_TRUE(fails(Errc::timed_out, [&] { publish(alone, {half(1, 5)}); }, {"has had a rank 1"}));

  WeightsPublisher first = start_rank(0);
  publish(first, {half(0, 5)});
  EXPECT_TRUE(has_nothing(follower_, "rank 1 of 2 is missing"));
  publish(alone, {half(1, 5)});
  const Weights fresh = next_of(follower_);
  EXPECT_EQ(fresh.version().number(), old.version().number());
  EXPECT_NE(fresh.version().run(), old.version().run());
  load(fresh, held, {.changed_since = old.version()});
  EXPECT_TRUE(held[0].bytes == matrix(5).bytes);

  // The old trainer still runs, and the new one ends.
  publish(old_first, {half(0, 2)});
  publish(old_second, {half(1, 2)});
  EXPECT_TRUE(loads(Weights(client_, "@trainer/p"), {matrix(5)}));
  first.close();
  alone.close();
  EXPECT_TRUE(has_nothing(follower_, "rank 0 is at version 2"));
}

TEST_F(Following, WithARunOneRankCanRestartAlone) {
  WeightsPublisher first = start_rank(0, "job-7");
  WeightsPublisher second = start_rank(1, "job-7");
  publish(second, {half(1, 1)});
  publish(first, {half(0, 1)});
  EXPECT_EQ(next_of(follower_).version().run(), "job-7");
  servers_.back().stop();
  second = start_rank(1, "job-7");
  publish(second, {half(1, 2)}, {.version = publish(first, {half(0, 2)})});
  EXPECT_TRUE(loads(next_of(follower_), {matrix(2)}));
}

TEST_F(Following, ANewPublisherTakesOverFromOneOnTheSameServer) {
  Server& server = start_server();
  WeightsPublisher old(server, "p");
  for (const std::uint64_t seed : {1, 2, 3}) publish(old, {matrix(seed)});
  const Weights third = next_of(follower_);
  WeightsPublisher fresh(server, "p");
  publish(fresh, {matrix(4)});
  old.close();
  EXPECT_EQ(server.status().regions.size(), 4U);
  EXPECT_TRUE(fails(Errc::stale, [&] { (void)loads(third, {matrix(3)}); }));
  EXPECT_TRUE(loads(next_of(follower_), {matrix(4)}));
}

TEST_F(Following, ChangedSinceSkipsOnlyWhatTheMemoryHolds) {
  WeightsPublisher publisher(start_server(), "p");
  const auto model = [](std::uint64_t a, std::uint64_t b) {
    return std::vector{Sample::random("a", "F32", {9}, a), Sample::random("b", "F32", {9}, b)};
  };
  publish(publisher, model(1, 2));
  const WeightsVersion first = next_of(follower_).version();
  for (const std::uint64_t seed : {3, 4, 5}) publish(publisher, model(1, seed));
  const Weights fourth(client_, "@trainer/p");
  std::vector<Sample> held = model(1, 2);
  EXPECT_EQ(load(fourth, held, {.changed_since = first}), Indexes{1});
  EXPECT_EQ(held[1].bytes, model(1, 5)[1].bytes);
  EXPECT_EQ(load(fourth, held, {.changed_since = fourth.version()}), Indexes{});
  held[0].bytes.back() ^= 1;
  EXPECT_EQ(load(fourth, held, {.changed_since = fourth.version()}), Indexes{0});
  EXPECT_EQ(held[0].bytes, model(1, 5)[0].bytes);

  for (const std::uint64_t seed : {6, 2}) publish(publisher, model(1, seed));
  EXPECT_TRUE(fails(Errc::stale, [&] { load(fourth, held, {.changed_since = first}); }));
  load(Weights(client_, "@trainer/p"), held, {.changed_since = first});
  EXPECT_EQ(held[1].bytes, model(1, 2)[1].bytes);
}

TEST_F(Following, RanksThatDisagreeAreAnErrorUnlessTheTensorMayDiffer) {
  const auto start = [&](unsigned rank) {
    return WeightsPublisher(start_server(), "p", {.rank = rank, .world_size = 2, .run = "r", .may_differ = {"*.mean"}});
  };
  WeightsPublisher first = start(0);
  WeightsPublisher second = start(1);
  const auto model = [](std::uint64_t weight, std::uint64_t mean) {
    return std::vector{Sample::random("n.weight", "F32", {4}, weight), Sample::random("n.mean", "F32", {4}, mean)};
  };
  publish(first, model(1, 2));
  publish(second, model(1, 3));
  EXPECT_TRUE(loads(next_of(follower_), model(1, 2)));

  publish(first, model(1, 2), {.metadata = {{"step", "1"}}});
  publish(second, model(4, 2), {.metadata = {{"step", "2"}}});
  const Weights weights = next_of(follower_);
  EXPECT_TRUE(fails(Errc::corrupt, [&] { (void)loads(weights, model(1, 2)); }, {"'n.weight'", "ranks 0 and 1"}));
  EXPECT_TRUE(fails(Errc::corrupt, [&] { (void)weights.metadata(); }, {"'step'"}));
}

TEST_F(Following, ARankJoinsWithTheTokenThatItsServerHasNow) {
  std::vector<WeightsPublisher> ranks;
  for (const unsigned rank : {0U, 1U}) {
    Server& server = servers_.emplace_back(ServerOptions{
        .listen = {"127.0.0.1:0"}, .token = "old", .name = "trainer", .registry = scratch_ / "names", .threads = 1});
    server.start();
    server.set_tokens("new", {});
    ranks.emplace_back(server, "p", PublisherOptions{.rank = rank, .world_size = 2});
  }
  for (const unsigned rank : {0U, 1U}) EXPECT_EQ(publish(ranks[rank], {half(rank, 1)}), 1U);
}

TEST_F(Following, NoLiveRankIsCalledMissingWhileVersionsComeQuickly) {
  std::vector<WeightsPublisher> ranks;
  for (const unsigned rank : {0U, 1U}) ranks.push_back(start_rank(rank, "r"));
  const auto step = [&] {
    for (const unsigned rank : {0U, 1U}) publish(ranks[rank], {half(rank, 1)});
  };
  step();
  const std::jthread trainer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) step();
  });
  for (const TimePoint end = Clock::now() + 2s; Clock::now() < end;) {
    const auto error = test::error_of([&] { Weights(client_, "@trainer/p").close(); });
    ASSERT_TRUE(!error || error->errc() != Errc::not_found) << error->what();
  }
}

TEST_F(Following, ReadsGoOnWhenAReplicaDies) {
  const Sample large = Sample::random("large", "U8", {2500, 4096}, 1);
  for (const bool published : {false, true}) {
    Server& origin = start_server();
    if (published) {
      WeightsPublisher publisher(origin, "p");
      publish(publisher, {large});
    } else {
      origin.publish_folder("p", {{"model.safetensors", region_of(file_of({large}))}});
    }
    std::map<std::string, Region> copies;
    for (const auto& [name, region] : copy_regions(client_, "@trainer/p")) copies.emplace(name.substr(1), region);
    start_server().publish_folder("p", copies);
    const Weights weights(client_, "@trainer/p");
    EXPECT_TRUE(loads(weights, {large}));
    origin.stop();
    EXPECT_TRUE(loads(weights, {large, large.columns(1024, 2048)}));
    servers_.back().stop();
  }
}

TEST_F(Following, MisuseIsRefused) {
  Server& server = start_server();
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { WeightsPublisher(server, "p", {.rank = 1}); }, {"world_size"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { WeightsPublisher(server, "p", {.keep = 0}); }, {"keep"}));
  WeightsPublisher publisher(server, "p");
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { publish(publisher, {half(0, 1)}); }, {"'matrix'", "world_size"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { publish(publisher, {matrix(1), matrix(2)}); }, {"twice"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { publish(publisher, {}, {.metadata = {{"longarm.run", ""}}}); }));
  EXPECT_EQ(publish(publisher, {}), 1U);

  server.publish("m/model.safetensors", region_of(file_of({})));
  EXPECT_TRUE(
      fails(Errc::invalid_argument, [&] { (void)WeightsFollower(client_, "@trainer/m").next(); }, {"no versions"}));
  WeightsFollower interrupted(client_, "@nobody/p", {.while_waiting = [] { throw std::logic_error("enough"); }});
  EXPECT_THROW((void)interrupted.next(), std::logic_error);
}

}  // namespace
}  // namespace longarm::weights
