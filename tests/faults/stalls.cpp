// A server thread that is held up while its client gives up on it.

#include <future>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

class StalledThread : public Scene {
 protected:
  /// Holds the thread of `connection()`, which gives up on the call and then on one attempt to reconnect.
  void stall_and_abandon_a_reconnect() {
    std::atomic<bool> held = false;
    server().handle("stall", [&held, released = release_.get_future().share()](Call call) {
      held = true;
      released.wait();
      call.reply();
    });
    Operation<Reply> stalled = connection().async_call("stall");
    ASSERT_TRUE(eventually(client(), [&] { return held.load(); }));
    stalled.cancel();
    EXPECT_TRUE(fails(Errc::cancelled, [&] { stalled.wait(); }));
    EXPECT_TRUE(fails(Errc::timed_out, [&] { connection().call("echo", {}, {.timeout = 200ms}); }));
  }

  void expect_to_reconnect_only_once_released() {
    Operation<Reply> next = connection().async_call("echo", "next");
    run_for(client(), 300ms);
    EXPECT_FALSE(next.done()) << "the old connection is still there, and its writes could land late";
    release_.set_value();
    EXPECT_EQ(next.wait().result, "next");
  }

 private:
  std::promise<void> release_;
};

INSTANTIATE_TEST_SUITE_P(, StalledThread, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(StalledThread, NoLaterAttemptToReconnectPassesTheOldConnection) {
  stall_and_abandon_a_reconnect();
  expect_to_reconnect_only_once_released();
  EXPECT_TRUE(eventually(client(), [&] { return server().status().clients.size() == 1; }));
}

TEST_P(StalledThread, AReturningClientKeepsItsPlaceInAFullServer) {
  server_options.max_clients = 2;
  const Connection other = client().connect(address());
  stall_and_abandon_a_reconnect();
  expect_to_reconnect_only_once_released();
  EXPECT_EQ(other.call("echo", "still here").result, "still here");
  EXPECT_EQ(server().status().counters.refused_full, 0U);
}

}  // namespace
}  // namespace longarm::test
