// A server thread that is held up while its client gives up on it.

#include <future>

#include "base/host.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class StalledThread : public Scene {
 protected:
  /// Holds the thread that serves `node`, until `expect_to_reconnect_only_once_released`.
  Operation<Reply> stall(const Connection& node) {
    server().handle("stall", [this, released = release_.get_future().share()](Call call) {
      held_ = true;
      released.wait();
      call.reply();
    });
    Operation<Reply> stalled = node.async_call("stall");
    EXPECT_TRUE(eventually(client(), [&] { return held_.load(); }));
    return stalled;
  }

  void stall_and_give_up() {
    Operation<Reply> stalled = stall(connection());
    stalled.cancel();
    EXPECT_TRUE(fails(Errc::cancelled, [&] { stalled.wait(); }));
  }

  /// Runs a call on `connection()` until the server has given a place to its attempt to reconnect.
  Operation<Reply> reconnect() {
    const std::vector<std::string> before = peers();
    Operation<Reply> call = connection().async_call("echo", "next");
    EXPECT_TRUE(eventually(client(), [&] { return peers() != before || call.done(); }));
    return call;
  }

  void abandon_reconnects(int count) {
    for (int attempt = 0; attempt < count; ++attempt) {
      Operation<Reply> call = reconnect();
      call.cancel();
      ASSERT_TRUE(fails(Errc::cancelled, [&] { call.wait(); }));
    }
  }

  void expect_to_reconnect_only_once_released() {
    Operation<Reply> next = reconnect();
    run_for(client(), 300ms);
    EXPECT_FALSE(next.done()) << "the old connection is still there, and its writes could land late";
    release_.set_value();
    EXPECT_EQ(next.wait().result, "next");
  }

  std::vector<std::string> peers() {
    std::vector<std::string> addresses;
    for (const ConnectionInfo& info : server().status().clients) addresses.push_back(info.peer);
    return addresses;
  }

 private:
  std::atomic<bool> held_ = false;
  std::promise<void> release_;
};

INSTANTIATE_TEST_SUITE_P(, StalledThread, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(StalledThread, NoLaterAttemptToReconnectPassesTheOldConnection) {
  stall_and_give_up();
  abandon_reconnects(1);
  expect_to_reconnect_only_once_released();
  EXPECT_TRUE(eventually(client(), [&] { return peers().size() == 1; }));
}

TEST_P(StalledThread, AReturningClientKeepsItsPlaceInAFullServer) {
  server_options.max_clients = 2;
  const Connection other = client().connect(address());
  stall_and_give_up();
  abandon_reconnects(1);
  expect_to_reconnect_only_once_released();
  EXPECT_EQ(other.call("echo", "still here").result, "still here");
  EXPECT_EQ(server().status().counters.refused_full, 0U);
}

TEST_P(StalledThread, AbandonedAttemptsDontPileUp) {
  stall_and_give_up();
  abandon_reconnects(1);
  const std::uint64_t descriptors = descriptors_in_use();
  abandon_reconnects(100);
  EXPECT_TRUE(eventually(client(), [&] { return descriptors_in_use() <= descriptors + 2; }));
  expect_to_reconnect_only_once_released();
}

TEST_P(StalledThread, AttemptsShareOnePlaceThoughTheOldConnectionIsGone) {
  server_options.threads = 1;
  const Connection other = client().connect(address());
  publish_zeros("doomed", 1);
  const RemoteRegion doomed = connection().open("doomed");
  server().revoke("doomed");
  ASSERT_TRUE(eventually(client(), [&] { return !connection().info().connected; }));

  const Operation<Reply> stalled = stall(other);
  abandon_reconnects(5);
  EXPECT_EQ(peers().size(), 2U);
  expect_to_reconnect_only_once_released();
}

}  // namespace
}  // namespace longarm::test
