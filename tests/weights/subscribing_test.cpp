#include <gtest/gtest.h>

#include <longarm/longarm.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/relay.hpp"
#include "weights/version_hold.hpp"

namespace longarm::weights {
namespace {

using test::eventually;
using test::fails;

class Subscribing : public testing::Test {
 protected:
  static constexpr std::uint64_t side = 512;

  Subscribing() { server.start(); }

  /// Changes one element in `spacing`.
  std::uint64_t step(std::size_t spacing = 100) {
    ++steps;
    for (std::size_t at = steps % spacing; at < trained.size(); at += spacing)
      trained[at] = static_cast<float>(steps + at % 7);
    return publisher.publish(std::vector<ConstTensor>{{"matrix", "F32", {side, side}, trained}});
  }

  [[nodiscard]] std::vector<Tensor> targets() { return {{"matrix", "F32", {side, side}, held}}; }
  WeightsSubscriber subscribe(const std::string& address = {}, const SubscriberOptions& options = {}) {
    return {client, (address.empty() ? server.addresses().at(0) : address) + "/policy", targets(), options};
  }

  static bool reaches(const WeightsSubscriber& subscriber, std::uint64_t version) {
    return eventually(
        [&] { return subscriber.wait(50ms) && subscriber.apply().value_or(WeightsVersion()).number() >= version; },
        60s);
  }

  [[nodiscard]] std::uint64_t bytes_read() const {
    std::uint64_t bytes = 0;
    for (const RegionUse& use : server.status().use) bytes += use.read_bytes;
    return bytes;
  }

  [[nodiscard]] std::ptrdiff_t versions_served() const {
    return std::ranges::count_if(server.status().regions, [](const RegionInfo& region) {
      return region.name.starts_with("policy@") && region.name.ends_with(".safetensors");
    });
  }

  Server server{{.listen = {"127.0.0.1:0"}, .threads = 1, .max_clients = 16}};
  WeightsPublisher publisher{server, "policy"};
  Client client{{.transport = Transport::tcp}};
  std::vector<float> trained = std::vector<float>(side * side);
  std::vector<float> held = std::vector<float>(side * side, -1);
  std::size_t steps = 0;
};

TEST_F(Subscribing, TouchesTheTensorsOnlyInApplyWhichNeedsNoServer) {
  const WeightsSubscriber subscriber = subscribe();
  EXPECT_FALSE(subscriber.apply());
  step();
  ASSERT_TRUE(subscriber.wait(60s));
  server.stop();
  EXPECT_EQ(held[0], -1);
  EXPECT_EQ(subscriber.apply().value().number(), 1U);
  EXPECT_EQ(held, trained);
  EXPECT_FALSE(subscriber.apply());
  subscriber.close();
  EXPECT_TRUE(fails(Errc::closed, [&] { subscriber.apply(); }));
}

TEST_F(Subscribing, ReadsOnlyPatchesAlsoAcrossVersionsThatItHasMissed) {
  test::Relay relay(server.addresses().at(0));
  const WeightsSubscriber subscriber = subscribe(relay.address());
  ASSERT_TRUE(reaches(subscriber, step()));
  const std::uint64_t before = bytes_read();
  relay.hold(true);
  while (steps < 6) step();
  relay.hold(false);
  ASSERT_TRUE(reaches(subscriber, 6));
  EXPECT_EQ(held, trained);
  EXPECT_LT(bytes_read() - before, side * side * sizeof(float) / 3);

  relay.hold(true);
  while (steps < 30) step();
  relay.hold(false);
  ASSERT_TRUE(reaches(subscriber, 30)) << "the first of those patches have gone";
  EXPECT_EQ(held, trained);
  ASSERT_TRUE(reaches(subscriber, step(1)));
  EXPECT_EQ(held, trained);
}

TEST_F(Subscribing, GivesTheNewestVersionToAProgramThatComesSeldom) {
  const WeightsSubscriber subscriber = subscribe();
  for (; steps < 60; std::this_thread::sleep_for(10ms)) step(steps % 4 == 0 ? 100 : 1);
  ASSERT_TRUE(reaches(subscriber, 60));
  EXPECT_EQ(held, trained);
}

TEST_F(Subscribing, ReadsEverythingAgainAfterAWriteOrAMove) {
  const WeightsSubscriber subscriber = subscribe();
  ASSERT_TRUE(reaches(subscriber, step()));
  held[12'345] = -5;
  ASSERT_TRUE(reaches(subscriber, step()));
  EXPECT_EQ(held, trained);

  const std::vector<float> old = std::exchange(held, std::vector<float>(held.size()));
  subscriber.set_tensors(targets());
  ASSERT_TRUE(reaches(subscriber, 2));
  EXPECT_EQ(held, trained);
}

TEST_F(Subscribing, NoticesAWholesaleWriteThatWasNotReported) {
  const WeightsSubscriber subscriber = subscribe({}, {.reports_writes = true});
  ASSERT_TRUE(reaches(subscriber, step()));
  std::ranges::fill(held, -2);
  ASSERT_TRUE(reaches(subscriber, step()));
  EXPECT_EQ(held, trained);
}

TEST_F(Subscribing, RaisesAMistakeAndLeavesTheTensorsAlone) {
  const WeightsSubscriber subscriber(client, server.addresses().at(0) + "/policy",
                                     std::vector<Tensor>{{"matrix", "I32", {side, side}, held}});
  step();
  ASSERT_TRUE(subscriber.wait(60s));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { subscriber.apply(); }, {"'matrix'", "I32"}));
  EXPECT_EQ(held[0], -1);
}

TEST_F(Subscribing, ReadsTheTensorsInPlaceOfADamagedPatch) {
  test::Relay relay(server.addresses().at(0));
  const WeightsSubscriber subscriber = subscribe(relay.address());
  ASSERT_TRUE(reaches(subscriber, step()));
  relay.hold(true);
  step();
  server.publish("policy@2/rank-00000-of-00001.patch", Region::create(4096, Access::read));
  relay.hold(false);
  ASSERT_TRUE(reaches(subscriber, 2));
  EXPECT_EQ(held, trained);
}

TEST_F(Subscribing, FinishesALoadThatTakesManyStepsWithOneMoreCopy) {
  test::Relay relay(server.addresses().at(0));
  relay.slow_down(60ms);  // A load takes a second.
  const WeightsSubscriber subscriber = subscribe(relay.address());

  std::uint64_t applied = 0;
  for (int count = 0; count < 2;) {
    ASSERT_LT(steps, 600U);
    step(1);
    EXPECT_LE(versions_served(), 3);
    std::this_thread::sleep_for(100ms);
    const std::optional<WeightsVersion> version = subscriber.apply();
    if (!version) continue;
    EXPECT_GT(version->number(), std::exchange(applied, version->number()));
    EXPECT_GE(steps, applied + 5);
    EXPECT_EQ(held.front(), static_cast<float>(applied));
    EXPECT_EQ(held.back(), static_cast<float>(applied + (held.size() - 1) % 7));
    ++count;
  }
}

TEST(VersionHolds, AreSharedUntilSomeoneNeedsANewerOneAndEndWithTheirLease) {
  VersionHold hold({0, 2});
  TimePoint now;
  EXPECT_FALSE(hold.retire(3, now));
  EXPECT_EQ(hold.answer({1, 3, 1}, now), 0U) << "it has gone";
  EXPECT_EQ(hold.answer({1, 5, 1}, now), 5U);
  EXPECT_TRUE(hold.retire(5, now));
  EXPECT_EQ(hold.answer({2, 9, 1}, now), 5U);
  EXPECT_EQ(hold.answer({3, 9, 6}, now), 0U);
  EXPECT_EQ(hold.answer({4, 9, 1}, now), 0U) << "or the one that waits might never get its turn";
  hold.answer({1, 0, 0}, now);
  EXPECT_EQ(hold.answer({2, 5, 5}, now += 10s), 5U);
  EXPECT_TRUE(hold.retire(5, now += 10s));
  EXPECT_FALSE(hold.retire(5, now += 10s));
  EXPECT_EQ(hold.answer({3, 12, 6}, now), 12U);

  VersionHold follower({1, 2});
  EXPECT_EQ(follower.answer({1, 5, 5}, now), 5U);
  EXPECT_EQ(follower.answer({3, 12, 12}, now), 12U);
  EXPECT_FALSE(follower.retire(5, now));
}

}  // namespace
}  // namespace longarm::weights
