#include <atomic>
#include <cstring>

#include "support/scene.hpp"

namespace longarm::test {
namespace {

LONGARM_SCENES(Calls, media());

TEST_P(Calls, ArgumentsAndResultsAreAnyBytesUpToTheirLimit) {
  const auto args = pattern(max_args_size + 1);
  const std::string longest_name(255, 'm');
  server().handle(longest_name, [](Call call) { call.reply(call.args(), call.input()); });
  const Bytes output = memory(100, false);
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, max_args_size}) {
    const Reply reply =
        connection().call(longest_name, std::span(args).first(size), {.input = pattern(100), .output = output});
    EXPECT_EQ(reply.result.size(), size);
    EXPECT_TRUE(has_pattern(reply.result) && has_pattern(reply.output));
  }
  EXPECT_EQ(connection().call("echo", std::string(3, '\0')).result, std::string(3, '\0'));
  EXPECT_TRUE(fails(Errc::too_large, [&] { connection().call("echo", args); }, {"1024"}));
}

TEST_P(Calls, PayloadsOfAnyLengthGoBothWays) {
  for (const bool pinned : {true, false}) {
    const Bytes input = memory(1_MiB + 1, pinned);
    const Bytes space = memory(2_MiB, pinned);
    fill_pattern(input);
    for (const std::size_t size : {0, 1, 64, 700, 1024, 1500, 2048, 4097, 100'001, 1 << 20}) {
      const Reply reply = connection().call("echo", {}, {.input = input.subspan(1, size), .output = space.subspan(3)});
      ASSERT_EQ(reply.output.size(), size);
      ASSERT_TRUE(size == 0 || reply.output.data() == space.data() + 3);
      ASSERT_TRUE(has_pattern(reply.output, 1));
      clear(space.subspan(3, size));
      ASSERT_TRUE(is_zero(space.first(size + 64)));
    }
  }
}

TEST_P(Calls, PayloadsCrossThePiecesThatDeviceLimitsMake) {
  server_options.limits = {.max_mr_size = 64_KiB, .max_msg_sz = 20'000};
  client_options.limits = {.max_mr_size = 48_KiB, .max_msg_sz = 5000};
  for (const bool pinned : {true, false}) {
    const Bytes input = memory(200'000, pinned).subspan(7);
    const Bytes output = memory(200'000, pinned).subspan(7);
    fill_pattern(input);
    connection().call("echo", {}, {.input = input, .output = output});
    EXPECT_TRUE(has_pattern(output));
  }
}

TEST_P(Calls, ConstantInputAndOneBufferForBothPayloadsWork) {
  static constexpr std::array<char, 20'000> constant{'a', 'b', 'c'};
  const Bytes both = memory(20'000, true);
  connection().call("echo", {}, {.input = constant, .output = both});
  EXPECT_EQ(ConstBytes(on_host(both)).text(), std::string_view(constant.data(), constant.size()));
  fill_pattern(both);
  connection().call("echo", {}, {.input = both, .output = both});
  EXPECT_TRUE(has_pattern(both));
}

TEST_P(Calls, AHandlerSeesTheCallAndMayKeepItsInput) {
  std::vector<Buffer> kept;
  for (const std::size_t size : {10, 50'000, 50'000}) {
    const auto input = pattern(size, kept.size());
    std::string args = "arguments";
    auto operation = connection().async_call("park", args, {.input = input, .output = memory(77, false)});
    args.assign("overwritten");
    Call call = parked.take(client());
    EXPECT_EQ(call.method(), "park");
    EXPECT_EQ(call.args().text(), "arguments");
    EXPECT_EQ(call.output_space(), 77U);
    EXPECT_FALSE(call.cancelled());
    kept.push_back(call.input());
    EXPECT_EQ(kept.back().size(), size);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(kept.back().data()) % 4096, 0U);
    call.reply();
    EXPECT_TRUE(fails(Errc::invalid_argument, [&] { call.reply(); }));
    EXPECT_TRUE(operation.wait().output.empty());
  }
  server().stop();
  for (std::size_t i = 0; i < kept.size(); ++i) EXPECT_TRUE(has_pattern(kept[i], i));
}

TEST_P(Calls, ACallShowsNothingOfTheOneBeforeIt) {
  server().handle("broken", [](Call call) { call.fail("broken"); });
  const Bytes output = memory(100, false);
  connection().call("echo", "arguments", {.input = pattern(100), .output = output});
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("broken", "other arguments"); }));
  const Reply reply = connection().call("echo", {}, {.output = output});
  EXPECT_EQ(reply.result, "");
  EXPECT_TRUE(reply.output.empty());
}

TEST_P(Calls, AReplyMayBeCopiedOrComeFromAnyBuffer) {
  const Bytes output = memory(300'000, true);
  const auto answer = [&](const std::function<void(Call)>& reply) {
    auto operation = connection().async_call("park", {}, {.output = output});
    reply(parked.take(client()));
    return operation.wait().output;
  };
  EXPECT_TRUE(has_pattern(answer([](Call call) { call.reply({}, pattern(300'000, 1)); }), 1));
  for (const Buffer& buffer : {server().allocate(300'005), Context().allocate(300'005)}) {
    fill_pattern(buffer);
    fill_pattern(output, 1000);
    const Bytes filled = answer([&](Call call) { call.reply({}, buffer.slice(5, 300'000)); });
    EXPECT_EQ(filled.size(), 300'000U);
    EXPECT_TRUE(has_pattern(filled, 5));
  }
}

TEST_P(Calls, CallsOnOneConnectionAreAnsweredInAnyOrder) {
  std::vector<Operation<Reply>> operations(8);
  for (std::size_t i = 0; i < 8; ++i) operations[i] = connection().async_call("park", std::to_string(i));
  std::vector<Call> calls;
  while (calls.size() < 8) calls.push_back(parked.take(client()));
  EXPECT_GE(connection().info().credits, 8U);
  for (; !calls.empty(); calls.pop_back()) calls.back().reply(calls.back().args());
  for (std::size_t i = 0; i < 8; ++i) EXPECT_EQ(operations[i].wait().result, std::to_string(i));
}

TEST_P(Calls, CallsPastTheCreditsAndTheKeysWaitAndEachRunsOnce) {
  alone();
  client_options.max_keys = 3;
  auto runs = std::make_shared<std::atomic<int>>();
  server().handle("count", [runs](Call call) {
    ++*runs;
    call.reply({}, call.input());
  });
  const std::size_t count = 150;
  const Bytes input = memory(count * 3000, true);
  const Bytes output = memory(count * 3000, true);
  fill_pattern(input);
  std::vector<Operation<Reply>> calls(count);
  for (std::size_t i = 0; i < count; ++i) {
    calls[i] = connection().async_call(
        "count", {}, {.input = input.subspan(i * 3000, 3000), .output = output.subspan(i * 3000, 3000)});
  }
  wait_all(calls);
  EXPECT_EQ(*runs, 150);
  EXPECT_TRUE(has_pattern(output));
  EXPECT_LE(used(client().status().devices, &DeviceStatus::windows), 3U);
}

TEST_P(Calls, AWarmCallOnPinnedMemoryRegistersNothingWhereThereAreWindows) {
  only_host_memory();
  alone();
  const CallOptions options{.input = memory(64_KiB, true), .output = memory(64_KiB, true)};
  const auto made = [&] { return total(client().status().devices, &DeviceStatus::registrations_made); };
  connection().call("echo", {}, options);
  const std::uint64_t warm = made();
  const auto before = client().status().devices;
  for (int i = 0; i < 10; ++i) connection().call("echo", {}, options);
  EXPECT_EQ(used(client().status().devices, &DeviceStatus::registrations), used(before, &DeviceStatus::registrations));
  if (GetParam() != Medium::device) {
    EXPECT_EQ(used(before, &DeviceStatus::windows), GetParam() == Medium::poor_card ? 0U : 2U);
  }
  EXPECT_EQ(made() - warm, used(before, &DeviceStatus::windows) > 0 ? 0U : 20U);
}

TEST_P(Calls, CallsWorkWithNoWindowsAndNoSharedReceiveQueue) {
  alone();
  server_options.limits = client_options.limits = {.max_mw = 0, .max_srq = 0};
  const Bytes output = memory(64_KiB, true);
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(has_pattern(connection().call("echo", {}, {.input = pattern(64_KiB, i), .output = output}).output, i));
  }
  EXPECT_EQ(used(client().status().devices, &DeviceStatus::windows), 0U);
  EXPECT_EQ(used(server().status().devices, &DeviceStatus::shared_receive_queues), 0U);
}

TEST_P(Calls, EachFailureHasItsOwnErrorAndTheConnectionGoesOn) {
  server_options.max_payload = 100'000;
  server().handle("throw", [](Call) { throw std::runtime_error("out of\ncheese"); });
  server().handle("throw other", [](Call) { throw 42; });
  server().handle("fail", [](Call call) { call.fail("no such key" + std::string(5000, '!')); });
  server().handle("drop", [](Call) {});
  server().handle("long result", [](Call call) { call.reply(pattern(max_args_size + 1)); });
  server().handle("long output", [](Call call) { call.reply({}, pattern(100'001)); });
  const Bytes big = memory(100'001, true);
  const auto call = [&](std::string_view method, CallOptions options = {}) {
    return [this, method, options] { connection().call(method, {}, options); };
  };
  EXPECT_TRUE(fails(Errc::handler_failed, call("throw"), {"cheese"}));
  EXPECT_TRUE(fails(Errc::handler_failed, call("throw other")));
  EXPECT_TRUE(fails(Errc::handler_failed, call("fail"), {"no such key"}));
  EXPECT_TRUE(fails(Errc::handler_failed, call("drop", {.input = big.first(50'000)})));
  EXPECT_TRUE(fails(Errc::unknown_method, call("nonesuch", {.input = big.first(50'000)}), {"nonesuch"}));
  EXPECT_TRUE(fails(Errc::too_large, call("echo", {.input = big}), {"max_payload"}));
  EXPECT_TRUE(fails(Errc::too_large, call("long result")));
  EXPECT_TRUE(fails(Errc::too_large, call("long output", {.output = big})));
  EXPECT_TRUE(fails(Errc::output_too_small, call("echo", {.input = "four", .output = big.first(3)})));
  EXPECT_TRUE(fails(Errc::output_too_small, call("echo", {.input = pattern(9000), .output = big.first(8999)})));
  EXPECT_TRUE(fails(Errc::invalid_argument, call("")));
  EXPECT_TRUE(is_zero(big));

  EXPECT_FALSE(error_of(call("nonesuch")).value().may_have_run());
  EXPECT_FALSE(error_of(call("echo", {.input = big})).value().may_have_run());
  EXPECT_TRUE(error_of(call("throw")).value().may_have_run());
  EXPECT_EQ(connection().call("echo", {}, {.input = big.first(100'000), .output = big}).output.size(), 100'000U);
  EXPECT_EQ(server().status().counters.connections_accepted, 1U);
}

TEST_P(Calls, HandlersCanBeReplacedAndMayUseTheServer) {
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { server().handle("longarm.list", [](Call) {}); }));
  server().handle("store", [](Call call) { call.reply("old"); });
  EXPECT_EQ(connection().call("store").result, "old");
  server().handle("store", [owner = &server()](Call call) {
    const Region region = Region::create(call.input().size());
    std::memcpy(region.bytes().data(), call.input().data(), region.size());
    owner->publish(call.args().text(), region);
    call.reply(std::to_string(owner->status().regions.size()));
  });
  EXPECT_EQ(connection().call("store", "stored", {.input = pattern(9000)}).result, "1");
  const Bytes stored = memory(9000, false);
  connection().open("stored").read(0, stored);
  EXPECT_TRUE(has_pattern(stored));

  server().handle("revoke", [owner = &server()](Call) { owner->revoke("stored"); });
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("revoke"); }, {"revoke"}));
}

TEST_P(Calls, CancellingOneCallLeavesTheOthersRunning) {
  const Bytes output = memory(64_KiB, true);
  auto kept = connection().async_call("park");
  Call other = parked.take(client());
  auto cancelled = connection().async_call("park", {}, {.input = memory(64_KiB, true), .output = output});
  Call call = parked.take(client());
  cancelled.cancel();
  const Error error = cancelled.result().error();
  EXPECT_EQ(error.errc(), Errc::cancelled);
  EXPECT_TRUE(error.may_have_run());
  EXPECT_TRUE(eventually([&] { return call.cancelled(); }));
  call.reply("too late", pattern(64_KiB));

  EXPECT_FALSE(other.cancelled());
  other.reply("on time");
  EXPECT_EQ(kept.wait().result, "on time");
  EXPECT_TRUE(is_zero(output));
  EXPECT_EQ(server().status().counters.connections_accepted, 1U);
}

TEST_P(Calls, ACancelAtAnyMomentEndsTheCallOnceAndLeavesItsOutputAlone) {
  const Bytes input = memory(128_KiB, true);
  const Bytes output = memory(128_KiB, true);
  fill_pattern(input);
  for (int polls = 0; polls < 24; ++polls) {
    auto call = connection().async_call("echo", {}, {.input = input, .output = output});
    for (int i = 0; i < polls % 8; ++i) client().wait(polls < 8 ? 0ms : 1ms);
    call.cancel();
    const Result<Reply> result = call.result();
    ASSERT_TRUE(result.ok() ? has_pattern(output) : result.error().errc() == Errc::cancelled);
    fill_pattern(output, 1);
    connection().call("echo");
    ASSERT_TRUE(has_pattern(output, 1));
  }
  EXPECT_EQ(server().status().counters.connections_accepted, 1U);
  EXPECT_TRUE(eventually([&] { return server().status().call_input.used == 0; }));
}

TEST_P(Calls, ACallThatNeverLeftIsKnownNotToHaveRun) {
  alone();  // It takes all of the client's keys.
  client_options.max_keys = 2;
  const CallOptions options{.input = memory(64_KiB, true), .output = memory(64_KiB, true)};
  auto sent = connection().async_call("park", {}, options);
  const Call running = parked.take(client());
  auto waiting = connection().async_call("park", {}, {options.input, memory(64_KiB, true), 20ms});
  const Error unsent = waiting.result().error();
  EXPECT_EQ(unsent.errc(), Errc::timed_out);
  EXPECT_FALSE(unsent.may_have_run());

  restart_server();
  const Error lost = sent.result().error();
  EXPECT_EQ(lost.errc(), Errc::connection_lost);
  EXPECT_TRUE(lost.may_have_run());
  EXPECT_TRUE(running.cancelled());
  connection().call("echo");
  EXPECT_EQ(parked.size(), 0U) << "a call is never sent twice";
}

TEST_P(Calls, ACallAndItsBuffersMayOutliveTheServer) {
  const Buffer answer = server().allocate(64_KiB);
  auto operation = connection().async_call("park", {}, {.input = memory(9000, true), .output = memory(64_KiB, true)});
  Call call = parked.take(client());
  restart_server();
  fill_pattern(answer);
  EXPECT_TRUE(is_zero(call.input()));
  call.reply("nobody hears", answer);
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { operation.wait(); }));
}

TEST_P(Calls, CallsPastAQuotaWaitButOneAloneMayExceedIt) {
  server_options.threads = 1;
  server_options.client_quota = 128_KiB;
  server_options.total_quota = 192_KiB;
  const Bytes input = memory(256_KiB, true);
  const std::array nodes{connection(), client().connect(address())};
  std::vector<Operation<Reply>> calls;
  for (std::size_t which = 0; which < 2; ++which) {
    for (int i = 0; i < 4; ++i) calls.push_back(nodes.at(which).async_call("park", {}, {.input = input.first(64_KiB)}));
    ASSERT_TRUE(eventually(client(), [&] { return parked.size() >= 2 + which; }));
    run_for(client(), 30ms);
    EXPECT_EQ(parked.size(), 2 + which);
  }
  calls.push_back(connection().async_call("park", {}, {.input = input}));
  for (std::size_t i = 0; i < calls.size(); ++i) {
    Call call = parked.take(client());
    EXPECT_LE(server().status().call_input.used, 192_KiB + 256_KiB);
    call.reply();
  }
  wait_all(calls);
}

TEST_P(Calls, ASmallCallThatIsNeverAnsweredDoesntStarveOnePastTheQuota) {
  server_options.threads = 1;
  server_options.total_quota = 128_KiB;
  auto long_poll = connection().async_call("park", {}, {.input = "x"});
  const Call waiting = parked.take(client());
  const Bytes payload = memory(256_KiB, true);
  EXPECT_EQ(client().connect(address()).call("echo", {}, {payload, payload, 5s}).output.size(), 256_KiB);
}

TEST_P(Calls, MoreThan64AreInFlightWhereTheProgramAsks) {
  client_options.call_depth = 200;
  server_options.max_clients = 4;
  connection();
  if (used(server().status().devices, &DeviceStatus::shared_receive_queues) == 0) {
    GTEST_SKIP() << "a server with no shared receive queue gives 64 credits at most";
  }
  std::vector<Operation<Reply>> calls;
  calls.reserve(150);
  for (int index = 0; index < 150; ++index) calls.push_back(connection().async_call("park"));
  ASSERT_TRUE(eventually(client(), [&] { return parked.size() == calls.size(); })) << parked.size();
  while (parked.size() > 0) parked.take(client()).reply();
  wait_all(calls);
  EXPECT_TRUE(fails(Errc::invalid_argument, [] { Client({.call_depth = 5000}); }, {"call_depth", "1022"}));
}

TEST_P(Calls, SmallPlainPayloadsAndTheProcessesServerBuffersNeedNoRegistration) {
  alone();
  const std::vector<std::byte> small = pattern(5000);
  std::vector<std::byte> echoed(small.size());
  const Buffer served = server().allocate(100_KiB);
  const auto both = [&] {
    connection().call("echo", {}, {.input = small, .output = echoed});
    connection().call("longarm.discard", {}, {.input = served});
    return total(client().status().devices, &DeviceStatus::registrations_made);
  };
  const std::uint64_t warm = both();
  EXPECT_EQ(echoed, small);
  if (carrier() == Transport::tcp || client().status().devices.at(0).windows.limit == 0) {
    GTEST_SKIP() << "registering is free on tcp, and the only safe way on a device with no windows";
  }
  EXPECT_EQ(both(), warm);
}

TEST_P(Calls, ControlRequestsGetTheReceivesThatSlowCallsLeave) {
  alone();
  client_options.limits.max_cqe = 64;
  publish_zeros("r", 8);
  const std::vector<Connection> nodes{client().connect(address()), client().connect(address()),
                                      client().connect(address()), client().connect(address())};
  std::vector<Operation<Reply>> calls;
  calls.reserve(60);
  for (int call = 0; call < 60; ++call) calls.push_back(nodes[call % 2].async_call("park"));
  run_for(client(), 100ms);
  std::vector<Operation<RemoteRegion>> opens;
  opens.reserve(12);
  for (int open = 0; open < 12; ++open) opens.push_back(nodes[open % 4].async_open("r"));
  wait_all(opens);
  EXPECT_LT(parked.size(), calls.size());
}

}  // namespace
}  // namespace longarm::test
