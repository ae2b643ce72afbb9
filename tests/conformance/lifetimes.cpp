// Closing, owners, threads and forks: who may use a client, and when it lets go.

#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Lifetimes, media());

template <class Memory>
constexpr bool can_pin = requires(const Client& client) { client.pin(std::declval<Memory>()); };
static_assert(can_pin<std::vector<char>&> && can_pin<std::span<char>> && can_pin<Bytes>);
static_assert(!can_pin<std::vector<char>> && !can_pin<std::string> && !can_pin<std::array<char, 8>>);

TEST_P(Lifetimes, ClosingARegionEndsItsOperationsAndLetsItsMemoryGo) {
  publish_pattern("r", 8_MiB);
  const RemoteRegion region = connection().open("r");
  const RemoteRegion copy = region;  // NOLINT(performance-unnecessary-copy-initialization)
  server().unpublish("r");
  const Bytes into = memory(region.size(), false);
  Operation<void> read = region.async_read(0, into);
  region.close();
  EXPECT_TRUE(read.done());
  const Result<void> outcome = read.result();
  EXPECT_TRUE(outcome ? has_pattern(into) : testing::AssertionResult(outcome.error().errc() == Errc::cancelled));
  EXPECT_TRUE(fails(Errc::closed, [&] { copy.read(0, into.first(8)); }));
  EXPECT_TRUE(eventually(client(), [&] { return server().status().held.empty(); }));
  region.close();
}

TEST_P(Lifetimes, ClosingAConnectionEndsItsCallsAndClosesItsRegions) {
  publish_zeros("r", 8);
  const RemoteRegion region = connection().open("r");
  Operation<Reply> running = connection().async_call("park");
  const Call call = parked.take(client());
  connection().close();
  ASSERT_TRUE(running.done());
  const Result<Reply> outcome = running.result();
  EXPECT_EQ(outcome.error().errc(), Errc::cancelled);
  EXPECT_TRUE(outcome.error().may_have_run());
  EXPECT_TRUE(fails(Errc::closed, [&] { connection().call("echo"); }));
  EXPECT_TRUE(fails(Errc::closed, [&] { region.write(0, "x"); }));
  EXPECT_TRUE(region.info().on_gpu || fails(Errc::closed, [&] { region.fetch_add(0, 1); }));
  EXPECT_TRUE(eventually([&] { return server().status().clients.empty(); }));
}

TEST_P(Lifetimes, ClosingAClientRunsItsCallbacksAndBreaksAnyCycle) {
  const Client own(client_options);
  const auto hidden = std::make_shared<Connection>(own.connect(address()));
  std::optional<Errc> outcome;
  hidden->async_call("park").on_done(
      [hidden, &outcome](const Result<Reply>& reply) { outcome = reply.error().errc(); });
  own.close();
  EXPECT_EQ(outcome, Errc::cancelled);
  EXPECT_EQ(hidden.use_count(), 1);
  EXPECT_TRUE(fails(Errc::closed, [&] { (void)own.connect(address()); }));
  EXPECT_EQ(own.wait(Duration::max()), 0U);
  EXPECT_TRUE(eventually([&] { return server().status().clients.empty(); }));
}

TEST_P(Lifetimes, HandlesInACallbackDontKeepItsClientAlive) {
  publish_zeros("r", 8);
  const auto token = std::make_shared<int>();
  {
    const Client own(client_options);
    const Connection node = own.connect(address());
    const RemoteRegion region = node.open("r");
    node.async_call("park")
        .then([node, token](const Reply&) {})
        .on_done([own, node, region, token](const Result<void>&) { ADD_FAILURE(); });
    EXPECT_EQ(node.call("echo", "alive").result, "alive");
  }
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_TRUE(eventually([&] { return server().status().clients.empty(); }));
}

TEST_P(Lifetimes, ACallbackMayTakeItsHandleOut) {
  std::optional<Connection> rescued;
  {
    const Client own(client_options);
    Connection node = own.connect(address());
    Operation<Reply> call = node.async_call("echo");
    call.on_done([kept = std::move(node), &rescued](const Result<Reply>&) mutable { rescued = std::move(kept); });
    ASSERT_TRUE(eventually(own, [&] { return rescued.has_value(); }));
  }
  EXPECT_EQ(rescued->call("echo", "still").result, "still");
}

TEST_P(Lifetimes, AnOwnerOfPinnedMemoryGoesAfterItsLastOperation) {
  alone();
  auto bytes = std::make_shared<std::vector<std::byte>>(pattern(64_KiB));
  const std::weak_ptr<const void> watched = bytes;
  Operation<Reply> running = connection().async_call("park", {}, {.input = client().pin(*bytes, bytes)});
  bytes.reset();
  Call call = parked.take(client());
  EXPECT_TRUE(has_pattern(call.input()));
  EXPECT_FALSE(watched.expired());
  call.reply();
  running.wait();
  EXPECT_TRUE(watched.expired());
}

TEST_P(Lifetimes, ASecondThreadInAnUnsharedClientIsRefused) {
  alone();
  client_options.shared = false;
  const Connection node = connection();
  auto first = std::async(std::launch::async, [&] { return node.call("park").result; });
  ASSERT_TRUE(eventually([&] { return parked.size() == 1; }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { node.call("echo"); }, {"two threads", "shared"}));
  parked.take(Client()).reply("unharmed");
  EXPECT_EQ(first.get(), "unharmed");
}

TEST_P(Lifetimes, OnASharedClientNoThreadsWaitOrCallbackHoldsUpAnother) {
  alone();
  client_options.shared = true;
  const Connection node = connection();
  std::promise<void> entered;
  std::promise<void> released;
  node.async_call("echo").on_done([&](const Result<Reply>&) {
    entered.set_value();
    released.get_future().wait();
  });
  auto in_callback = std::async(std::launch::async, [&] {
    while (client().wait() == 0) {
    }
  });
  entered.get_future().wait();
  auto asleep = std::async(std::launch::async, [&] { return node.call("park").result; });
  EXPECT_TRUE(eventually([&] { return parked.size() == 1; }));
  EXPECT_EQ(node.call("echo", "past both").result, "past both");
  node.close();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { asleep.get(); }));
  released.set_value();
  in_callback.get();
}

TEST_P(Lifetimes, AForkedChildIsRefusedAndTheParentGoesOn) {
  alone();
  publish_pattern("r", 64);
  const RemoteRegion region = connection().open("r");
  std::array<std::byte, 64> bytes{};
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    const auto refused = [](const auto& action) { return bool(fails(Errc::invalid_argument, action, {"fork"})); };
    const bool all = refused([&] { region.read(0, bytes); }) && refused([&] { connection().call("echo"); }) &&
                     refused([&] { client().poll(); }) && refused([&] { (void)client().allocate(8); });
    region.close();
    client().close();
    _exit(all ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  region.read(0, bytes);
  EXPECT_TRUE(has_pattern(bytes));
}

TEST_P(Lifetimes, AMovedFromHandleIsAnError) {
  std::vector<Connection> nodes{connection()};
  const Connection taken = std::move(nodes[0]);
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { nodes[0].call("echo"); }, {"moved"}));
}

}  // namespace
}  // namespace longarm::test
