// Blocking handlers, and calls that must not wait for other clients.

#include <future>
#include <thread>

#include "server/wire_scene.hpp"

namespace longarm::test {
namespace {

class Blocking : public WireScene {
 protected:
  void TearDown() override {
    let_go = true;
    server().stop();
  }
  /// Method `block` returns once it is let go or cancelled.
  void handle_block() {
    const auto block = [this](Call call) {
      ++started;
      while (!let_go && !call.cancelled()) std::this_thread::sleep_for(1ms);
      call.reply(call.args(), call.input());
      ++returned;
    };
    server().handle("block", block, {.blocking = true});
  }

  std::atomic<int> started = 0;
  std::atomic<int> returned = 0;
  std::atomic<bool> let_go = false;
};

INSTANTIATE_TEST_SUITE_P(, Blocking, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(Blocking, HandlersFillTheirPoolWhileOtherCallsAndReportsGoOn) {
  server_options.threads = 1;
  server_options.blocking_threads = 3;
  handle_block();
  const std::vector<std::byte> input = pattern(5000);
  std::vector<Operation<Reply>> calls(8);
  for (auto& call : calls) call = connection().async_call("block", {}, {.input = input, .output = memory(5000, false)});
  ASSERT_TRUE(eventually(client(), [&] { return started == 3 && server().status().counters.calls == 8; }));
  EXPECT_EQ(connection().call("echo", "prompt").result, "prompt");
  EXPECT_EQ(connection().server_status().clients.size(), 1U);
  EXPECT_EQ(started, 3);
  let_go = true;
  for (auto& call : calls) {
    const Reply reply = call.wait();
    EXPECT_EQ(reply.output.size(), 5000U);
    EXPECT_TRUE(has_pattern(reply.output));
  }
}

TEST_P(Blocking, ACallThatWaitsForAThreadNeverRunsOnceCancelledOrAbandoned) {
  server_options.blocking_threads = 1;
  handle_block();
  Operation<Reply> running = connection().async_call("block");
  ASSERT_TRUE(eventually(client(), [&] { return started == 1; }));

  wire::CallRequest request;
  request.method = "block";
  request.inline_input = "x";
  request.input_size = 1;
  const auto queue_one = [&] {
    rogue.send(encoded({.type = wire::MessageType::call, .id = 7}, request));
    rogue.run_until([&] { return server().status().call_input.used > 0; });
  };
  rogue.knock(address());
  queue_one();
  rogue.send(encoded({.type = wire::MessageType::cancel, .id = 8}, wire::IdList{{7}}));
  EXPECT_EQ(rogue.hear().value().header.id, 8U);
  const Heard refusal = rogue.hear().value();
  EXPECT_EQ(error_in(refusal), Errc::cancelled);
  EXPECT_FALSE(refusal.as<wire::Failure>().may_have_run);
  ASSERT_TRUE(eventually([&] { return server().status().call_input.used == 0; }));
  queue_one();
  rogue.knock(address());
  EXPECT_TRUE(eventually([&] { return server().status().call_input.used == 0; }));

  let_go = true;
  running.wait();
  connection().call("block");
  EXPECT_EQ(started, 2);
}

TEST_P(Blocking, StopCancelsRunningHandlersAndWaitsForThem) {
  server_options.blocking_threads = 2;
  handle_block();
  std::vector<Operation<Reply>> calls(3);
  for (auto& call : calls) call = connection().async_call("block");
  ASSERT_TRUE(eventually(client(), [&] { return started == 2 && server().status().counters.calls == 3; }));
  server().stop();
  EXPECT_EQ(started, 2);
  EXPECT_EQ(returned, 2);
}

TEST_P(Blocking, AHandlerMayRevokeThrowOrStop) {
  publish_zeros("data", 16);
  open_region({.name = "data"});
  server().handle("revoke", [this](Call call) { call.reply(server().revoke("data") ? "gone" : "kept"); },
                  {.blocking = true});
  server().handle("throw", [](Call /*call*/) { throw std::runtime_error("no disk"); }, {.blocking = true});
  const auto stop = [this](Call call) {
    call.reply();
    server().stop();
    ++returned;
  };
  server().handle("stop", stop, {.blocking = true});
  EXPECT_EQ(connection().call("revoke").result, "gone");
  EXPECT_FALSE(rogue.hear());
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("throw"); }, {"no disk"}));
  connection().call("stop");
  EXPECT_TRUE(eventually([&] { return returned == 1; }));
  EXPECT_TRUE(server().addresses().empty());
}

class StoppedClients : public WireScene {
 protected:
  StoppedClients() {
    server_options.threads = 1;
    server_options.total_quota = 1_MiB;
    server_options.payload_timeout = std::chrono::hours(1);
  }
  /// A client sends a call and then never polls again.
  void stop_in(const wire::CallRequest& request) {
    const std::uint64_t calls = server().status().counters.calls;
    Rogue& stopped = stopped_.emplace_back(carrier());
    stopped.knock(address());
    stopped.send(encoded({.type = wire::MessageType::call, .id = 1}, request));
    ASSERT_TRUE(eventually([&] { return server().status().counters.calls > calls; }));
  }
  static wire::CallRequest echo_of(std::uint32_t size) {
    return {.method = "echo",
            .args{},
            .input_size = size,
            .inline_input{},
            .input_spans = {{4096, size, 1}},
            .output_spans{}};
  }
  /// The first is let in while the quota is plentiful, and the second once it has been seen to poll.
  void stop_in_two_halves() {
    stop_in(echo_of(512_KiB));
    stop_in(echo_of(512_KiB));
    stopped_.back().poll_until([&] { return server().status().call_input.used == 1_MiB; });
  }
  void expect_small_calls_to_go_on() {
    Operation<Reply> large =
        connection().async_call("echo", {}, {.input = memory(1_MiB, true), .output = memory(1_MiB, true)});
    for (const std::size_t size : {0U, 100U, 16'000U}) {
      const std::vector<std::byte> input = pattern(size);
      EXPECT_EQ(connection().call("echo", {}, {.input = input, .output = memory(size, false)}).output.size(), size);
    }
    EXPECT_FALSE(large.done());
    EXPECT_EQ(server().status().counters.clients_dropped, 0U);
    stopped_.clear();
    large.wait();
  }

  std::deque<Rogue> stopped_;
};

// A card moves a payload whatever its program does.
INSTANTIATE_TEST_SUITE_P(, StoppedClients, testing::Values(Medium::tcp), medium_name);

TEST_P(StoppedClients, GetNoScarceMemoryAndSoHoldUpNoCall) {
  for (int i = 0; i < 16; ++i) stop_in(echo_of(1_MiB));
  EXPECT_EQ(server().status().call_input.used, 0U);
  connection().call("echo", {}, {.input = memory(1_MiB, true), .output = memory(1_MiB, true)});
  EXPECT_EQ(server().status().counters.clients_dropped, 0U);
}

TEST_P(StoppedClients, HoldingAllTheInputQuotaHoldUpNoSmallCall) {
  stop_in_two_halves();
  expect_small_calls_to_go_on();
}

TEST_P(StoppedClients, HoldingAllTheOutputQuotaHoldUpNoSmallCall) {
  std::atomic<bool> is_handled = false;
  server().handle("much", [&is_handled, output = server().allocate(64_MiB)](Call call) {
    call.reply({}, output);
    is_handled = true;
  });
  wire::CallRequest request;
  request.method = "much";
  request.output_spans = {{4096, 64_MiB, 1}};
  request.output_space = 64_MiB;
  stop_in(request);
  stopped_.back().poll_until([&] { return is_handled.load(); });
  expect_small_calls_to_go_on();
}

TEST_P(StoppedClients, InputThatHandlersKeepIsShownInTheStatus) {
  std::vector<Buffer> kept;
  server().handle("keep", [&](Call call) {
    kept.push_back(call.input());
    call.reply();
  });
  for (int i = 0; i < 16; ++i) connection().call("keep", {}, {.input = memory(256_KiB, false)});
  EXPECT_EQ(server().status().buffer_bytes, 4_MiB);
  EXPECT_GE(connection().server_status().buffer_bytes, 4_MiB);
  server().stop();
}

}  // namespace
}  // namespace longarm::test
