// Coroutines that return operations.

#include <longarm/coroutine.hpp>
#include <thread>

#include "base/at_exit.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Coroutines, media());

Operation<std::vector<std::byte>> read_whole(Connection node, std::string name) {
  const RemoteRegion region = co_await node.async_open(name);
  std::vector<std::byte> bytes(region.size());
  co_await region.async_read(0, bytes);
  co_return bytes;
}

Operation<std::size_t> size_or_zero(Connection node, std::string name) {
  try {
    const std::vector<std::byte> bytes = co_await read_whole(node, name);
    co_return bytes.size();
  } catch (const Error& error) {
    if (error.errc() != Errc::not_found) throw;
  }
  co_return 0;
}

Operation<void> throw_after_a_sleep(Client client) {
  co_await client.async_sleep(1ms);
  throw std::runtime_error("odd");
}

TEST_P(Coroutines, GiveTheirValuesAndWhatTheyThrow) {
  publish_pattern("r", 100'000);
  EXPECT_TRUE(has_pattern(read_whole(connection(), "r").wait()));
  EXPECT_EQ(size_or_zero(connection(), "r").wait(), 100'000U);
  EXPECT_EQ(size_or_zero(connection(), "none").wait(), 0U);
  EXPECT_EQ(read_whole(connection(), "none").result().error().origin(), Origin::server);
  EXPECT_TRUE(fails(Errc::system, [&] { throw_after_a_sleep(client()).wait(); }, {"odd"}));
}

Operation<void> park(Connection node, bool& destroyed) {
  const AtExit note([&] { destroyed = true; });
  co_await node.async_call("park");
  ADD_FAILURE() << "resumed";
}

Operation<void> park_inside(Connection node, bool& destroyed) { co_await park(node, destroyed); }

TEST_P(Coroutines, CancellingOrDroppingOneCancelsWhatItAwaits) {
  for (const bool drops : {false, true}) {
    bool destroyed = false;
    Operation<void> outer = park_inside(connection(), destroyed);
    const Call call = parked.take(client());
    if (drops) {
      outer = {};
    } else {
      outer.cancel();
      EXPECT_TRUE(fails(Errc::cancelled, [&] { outer.wait(); }));
    }
    EXPECT_TRUE(destroyed);
    EXPECT_TRUE(call.cancelled());
  }
}

Operation<std::size_t> race(Connection node, std::string method, Duration time) {
  Operation<Reply> call = node.async_call(method);
  Operation<void> sleep = node.client().async_sleep(time);
  co_return co_await when_any(call, sleep);
}

Operation<void> echo_and_call(Connection node, std::string method, std::size_t& ended) {
  std::vector<Operation<Reply>> calls(8);
  for (auto& call : calls) call = node.async_call("echo");
  Operation<Reply> other = node.async_call(method);
  const AtExit count([&] { ended = std::ranges::count_if(calls, [](const auto& call) { return call.done(); }); });
  co_await when_all(other, calls);
}

TEST_P(Coroutines, WaitForAnyOrForAll) {
  EXPECT_EQ(race(connection(), "echo", 1h).wait(), 0U);
  EXPECT_EQ(race(connection(), "park", 5ms).wait(), 1U);
  std::size_t ended = 0;
  EXPECT_TRUE(fails(Errc::unknown_method, [&] { echo_and_call(connection(), "none", ended).wait(); }));
  EXPECT_EQ(ended, 8U);
}

Operation<int> many_steps(Client client) {
  int count = 0;
  for (; count < 20'000; ++count) co_await client.async_sleep(0ms);
  co_return count;
}

TEST_P(Coroutines, ALongLoopNeedsNoStack) { EXPECT_EQ(many_steps(client()).wait(), 20'000); }

Operation<void> await_foreign(Client /*own*/, Operation<void> foreign) { co_await foreign; }

TEST_P(Coroutines, AwaitOnlyTheirOwnClientsOperations) {
  const Client other;
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { await_foreign(client(), other.async_sleep(1h)).wait(); },
                    {"its own client"}));
}

TEST_P(Coroutines, ClosingTheClientEndsThem) {
  alone();
  bool destroyed = false;
  Operation<void> calling = park_inside(connection(), destroyed);
  Operation<void> sleeping = await_foreign(client(), client().async_sleep(1h));
  client().close();
  EXPECT_TRUE(fails(Errc::cancelled, [&] { calling.wait(); }));
  EXPECT_TRUE(fails(Errc::cancelled, [&] { sleeping.wait(); }));
  EXPECT_TRUE(destroyed);
}

TEST_P(Coroutines, AJobOnAHelperThreadHasReturnedWhenItsOperationEnds) {
  std::atomic<bool> began = false;
  bool returned = false;
  Operation<void> job = client().async_run([&](const std::atomic<bool>& stopping) {
    for (began = true; !stopping;) std::this_thread::sleep_for(1ms);
    std::this_thread::sleep_for(20ms);
    returned = true;
  });
  ASSERT_TRUE(eventually(client(), [&] { return began.load(); }));
  connection().call("echo");
  job = {};
  EXPECT_TRUE(returned);
  EXPECT_TRUE(fails(Errc::corrupt,
                    [&] { client().async_run([](const auto&) { throw Error(Errc::corrupt, "mine"); }).wait(); }));
}

}  // namespace
}  // namespace longarm::test
