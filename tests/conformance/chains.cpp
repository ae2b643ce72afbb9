// Operations that the program builds: `then`, `on_ready` and promises.

#include <thread>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Chains, media());

Operation<int> count_up(const Connection& connection, int count, int limit) {
  return connection.async_call("echo").then([=](const Reply&) {
    if (count + 1 < limit) return count_up(connection, count + 1, limit);
    return connection.async_call("echo").then([limit](const Reply&) { return limit; });
  });
}

TEST_P(Chains, AStepGivesAValueNothingOrAnotherOperation) {
  publish_pattern("r", 64);
  std::array<std::byte, 64> bytes{};
  auto chain = connection()
                   .async_open("r")
                   .then([&](const RemoteRegion& region) { return region.async_read(0, bytes); })
                   .then([&] { EXPECT_TRUE(has_pattern(bytes)); })
                   .then([] { return std::make_unique<int>(7); });
  EXPECT_EQ(*chain.wait(), 7);
  EXPECT_EQ(count_up(connection(), 0, 50).wait(), 50);
}

TEST_P(Chains, AnErrorSkipsLaterStepsAndWhatAStepThrowsIsTheOutcome) {
  const auto unreached = [](const auto&) { ADD_FAILURE(); };
  EXPECT_TRUE(fails(Errc::not_found, [&] { connection().async_open("none").then(unreached).wait(); }));
  const auto after_echo = [&](auto step) { connection().async_call("echo").then(step).wait(); };
  EXPECT_TRUE(
      fails(Errc::corrupt, [&] { after_echo([](const Reply&) { throw Error(Errc::corrupt, "mine"); }); }, {"mine"}));
  EXPECT_TRUE(fails(Errc::system, [&] { after_echo([](const Reply&) { throw std::runtime_error("odd"); }); }, {"odd"}));
  const Client other;
  EXPECT_TRUE(fails(Errc::invalid_argument,
                    [&] { after_echo([&](const Reply&) { return Promise<void>(other).operation(); }); },
                    {"another client"}));
}

TEST_P(Chains, CancellingOrDroppingAChainReachesItsCurrentOperation) {
  const auto start = [&] {
    return connection()
        .async_call("echo")
        .then([&](const Reply&) { return connection().async_call("park"); })
        .then([](const Reply&) { ADD_FAILURE(); });
  };
  Operation<void> chain = start();
  const Call first = parked.take(client());
  chain.cancel();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { chain.wait(); }));
  EXPECT_TRUE(first.cancelled());

  chain = start();
  const Call second = parked.take(client());
  chain = {};
  EXPECT_TRUE(second.cancelled());
}

TEST_P(Chains, AStepMayDropItsOwnOperation) {
  alone();
  Operation<void> chain;
  bool ran = false;
  chain = connection().async_call("echo").then([&](const Reply&) {
    chain = {};
    ran = true;
  });
  EXPECT_TRUE(eventually(client(), [&] { return ran; }));
}

TEST_P(Chains, OnReadyLeavesTheOperationWithTheProgram) {
  std::atomic<bool> ready = false;
  Operation<Reply> call = connection().async_call("park");
  call.on_ready([&] { ready = true; });
  EXPECT_FALSE(call.wait_for(0ms));
  EXPECT_FALSE(call.wait_for(20ms));
  parked.take(client()).reply("late");
  ASSERT_TRUE(eventually(client(), [&] { return ready.load(); }));
  EXPECT_TRUE(call.wait_for(Duration::max()));
  EXPECT_EQ(call.wait().result, "late");
}

TEST_P(Chains, APromiseIsSetOnceFromAnyThread) {
  const Promise<std::string> promise(client());
  Operation<std::string> operation = promise.operation();
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { (void)promise.operation(); }));
  const std::jthread setter([promise] {
    EXPECT_TRUE(promise.set_value("first"));
    EXPECT_FALSE(promise.set_error({Errc::corrupt, "second"}));
  });
  EXPECT_EQ(operation.wait(), "first");
}

TEST_P(Chains, APromiseThatIsNeverSetStillEnds) {
  EXPECT_TRUE(fails(Errc::cancelled,
                    [&] {
                      Operation<void> broken = Promise<void>(client()).operation();
                      broken.wait();
                    },
                    {"dropped"}));
  const Promise<void> slow(client(), {.timeout = 10ms});
  EXPECT_TRUE(fails(Errc::timed_out, [&] { slow.operation().wait(); }));
  EXPECT_FALSE(slow.set_value());
}

TEST_P(Chains, APromisesWorkHasStoppedByTheTimeThatItsOperationEnds) {
  const Promise<int> promise(client());
  Operation<Reply> work = connection().async_call("park");
  const Call call = parked.take(client());
  std::optional<Operation<int>> operation = promise.operation([&] { work = {}; }).then([](int value) { return value; });
  operation.reset();
  EXPECT_TRUE(call.cancelled());
  EXPECT_FALSE(promise.set_value(1));
}

}  // namespace
}  // namespace longarm::test
