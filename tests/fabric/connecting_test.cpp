#include <algorithm>

#include "fabric/rig.hpp"

namespace longarm::fabric::contract {
namespace {

using Connecting = Rig;
using Closing = Rig;
using Liveness = Rig;

std::string_view unpadded(ConstBytes data) { return data.text().substr(0, data.text().find('\0')); }

Errc code_thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.errc();
  }
  return {};
}

TEST_F(Connecting, TheLongestPrivateDataArrivesBothWays) {
  const std::string request(max_connect_data, 'q');
  const std::string reply(max_accept_data, 'a');
  Side& near = dial(listener->address(), request);
  const auto incoming = next_request();
  EXPECT_EQ(unpadded(incoming->data()), request);
  EXPECT_EQ(incoming->local_address(), listener->address());
  EXPECT_EQ(incoming->peer_address().host(), test_address().host());
  EXPECT_EQ(incoming->device(), listener->device());
  answer(*incoming, reply);
  ASSERT_TRUE(run_until([&] { return near.established > 0; }));
  EXPECT_EQ(unpadded(near.pair->peer_data()), reply);
}

TEST_F(Connecting, ARejectCarriesItsReason) {
  const std::string reason(max_reject_data, 'r');
  Side& near = dial(listener->address());
  next_request()->reject(reason);
  ASSERT_TRUE(run_until([&] { return near.closed > 0; }));
  EXPECT_EQ(near.established, 0U);
  EXPECT_EQ(near.pair->close_reason().cause, CloseReason::Cause::refused);
  EXPECT_EQ(unpadded(near.pair->peer_data()), reason);
}

TEST_F(Connecting, ADroppedCallerIsRefusedWithNoData) {
  Side& near = dial(listener->address(), "let me in");
  next_request().reset();
  ASSERT_TRUE(run_until([&] { return near.closed > 0; }));
  EXPECT_EQ(near.pair->close_reason().cause, CloseReason::Cause::refused);
  EXPECT_EQ(unpadded(near.pair->peer_data()), "");
}

TEST_F(Connecting, APortWhereNobodyListensRefuses) {
  const SocketAddress address = listener->address();
  listener.reset();
  Side& near = dial(address);
  ASSERT_TRUE(run_until([&] { return near.closed > 0; }));
  EXPECT_EQ(near.pair->close_reason().cause, CloseReason::Cause::refused);
  EXPECT_EQ(unpadded(near.pair->peer_data()), "");
}

TEST_F(Connecting, APortTakesOneListenerAndIsFreeAfterIt) {
  const SocketAddress address = listener->address();
  const auto listen_too = [&] { client.manager->listen(address, [](auto) {}); };
  EXPECT_NE(address.port(), 0);
  EXPECT_EQ(code_thrown_by(listen_too), Errc::address_in_use);
  listener.reset();
  EXPECT_NO_THROW(listen_too());
}

TEST_F(Connecting, ADeviceIsNeverBehindALoopbackAddress) {
  if (!on_a_device()) GTEST_SKIP() << "tcp does serve loopback";
  for (const char* host : {"127.0.0.1", "::1"}) {
    const SocketAddress loopback = *HostAndPort::parse(host).numeric();
    EXPECT_EQ(code_thrown_by([&] { client.manager->listen(loopback, [](auto) {}); }), Errc::no_device);
    EXPECT_EQ(code_thrown_by([&] { dial(loopback); }), Errc::no_device);
  }
}

TEST_F(Connecting, ACallerOutlivesItsListenerAndConnectionManager) {
  Side& near = dial(listener->address());
  const auto incoming = next_request();
  listener.reset();
  server.manager.reset();
  Side& far = answer(*incoming);
  ASSERT_TRUE(run_until([&] { return near.established > 0; }));
  near.post({copied_send("still there")});
  ASSERT_TRUE(run_until([&] { return !far.messages.empty(); }));
}

TEST_F(Connecting, GivingUpWaitsForNoAnswerAndLeavesNoHalfConnection) {
  Side& near = dial(listener->address());
  const auto incoming = next_request();
  const TimePoint start = Clock::now();
  near.pair.reset();
  client.queue.reset();
  EXPECT_LT(Clock::now() - start, 5s) << "a kernel gives up by itself after 10 s";
  Side& far = answer(*incoming);
  EXPECT_TRUE(run_until([&] { return far.closed > 0; }));
}

TEST_F(Connecting, GivingUpAtOnceLeavesTheQueueUsable) {
  for (int i = 0; i < 20; ++i) dial(listener->address()).pair.reset();
  const auto other = server.manager->listen(test_address(), [this](auto incoming) { answer(*incoming); });
  listener.reset();
  requests.clear();
  Side& near = dial(other->address());
  ASSERT_TRUE(run_until([&] { return near.established > 0; }));
  EXPECT_TRUE(carry_out(near, {copied_send("hello")}));
}

TEST_F(Closing, EitherSideHearsOnceThatTheOtherLeft) {
  const Link first = connect();
  const Link second = connect();
  first.near.pair.reset();
  second.far.pair.reset();
  ASSERT_TRUE(run_until([&] { return first.far.closed > 0 && second.near.closed > 0; }));
  EXPECT_EQ(first.far.pair->close_reason().cause, CloseReason::Cause::left);
  EXPECT_EQ(second.near.pair->close_reason().cause, CloseReason::Cause::left);
  second.near.post({copied_send("too late")});
  run_for(100ms);  // `End::poll` fails the test if anything follows.
}

TEST_F(Closing, WhatArrivedBeforeThePeerLeftComesFirst) {
  const auto [near, far] = connect();
  const Block source(*server.device, 64, {.remote_read = true});
  const Block sink(*client.device, 64, {.read_sink = true});
  server.away = on_a_device();
  ASSERT_TRUE(carry_out(near, {copied_send("goodbye"), transfer(Opcode::read, sink, source)}));
  near.pair.reset();
  run_for(50ms);
  server.away = false;
  ASSERT_TRUE(run_until([side = &far] { return side->closed > 0; }));
  EXPECT_EQ(far.messages, std::vector<std::string>{"goodbye"});
}

TEST_F(Closing, ADestroyedQueuePairTouchesItsBuffersNoMore) {
  const Link link = connect();
  const Block source(*server.device, 1_MiB, {.remote_read = true});
  const Block sink(*client.device, 1_MiB, {.read_sink = true});
  source.fill(1);
  for (int i = 0; i < 16; ++i) link.near.post({transfer(Opcode::read, sink, source)});
  ASSERT_TRUE(run_until([&] { return link.near.batches > 0; }));
  link.near.pair.reset();
  sink.fill(2);
  ASSERT_TRUE(run_until([&] { return link.far.closed > 0; }));
  EXPECT_TRUE(sink.holds(2));
}

// Together they leave more behind than the completion queue holds, and Soft-iWARP gives each the same number.
TEST_F(Closing, ANewQueuePairInheritsNothingFromItsPredecessors) {
  const Block source(*server.device, 64, {.remote_read = true});
  for (int round = 0; round < 60; ++round) {
    const Link link = connect();
    const Block sink(*client.device, 64, {.read_sink = true});
    ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::read, sink, source)}));
    ASSERT_EQ(link.near.batches, 1U);
    for (std::uint32_t i = 0; i < send_slots / 2; ++i) link.near.post({transfer(Opcode::read, sink, source)});
    link.near.pair.reset();
    link.far.pair.reset();
  }
}

TEST_F(Closing, SharedReceivesComeBackFromAQueuePairThatIsGone) {
  if (server.device->capabilities().max_srq == 0) GTEST_SKIP() << "the device has no shared receive queues";
  server.share_receives();
  const Link link = connect();
  const Block source(*server.device, 64, {.remote_read = true});
  const Block sink(*client.device, 64, {.read_sink = true});
  server.away = on_a_device();
  ASSERT_TRUE(carry_out(link.near, {copied_send("one"), copied_send("two"), transfer(Opcode::read, sink, source)}));
  link.far.pair.reset();
  server.away = false;
  EXPECT_TRUE(run_until([&] { return server.shared_used == 3; })) << server.shared_used;
}

TEST_F(Liveness, QuietConnectionsLastAndCostFewWakeupsWhileAClientIsAway) {
  std::vector<Link> links;
  links.reserve(24);
  while (links.size() < 24) links.push_back(connect());
  run_for(600ms);  // So that the client leaves with probes on their way.
  client.away = true;
  server.wakeups = 0;
  run_for(11s);
  EXPECT_LT(server.wakeups, 200U);
  client.away = false;
  run_for(600ms);
  for (const Link& link : links) {
    EXPECT_TRUE(carry_out(link.near, {copied_send("back")})) << link.near.pair->close_reason().detail;
    EXPECT_EQ(link.far.closed, 0U) << link.far.pair->close_reason().detail;
  }
}

}  // namespace
}  // namespace longarm::fabric::contract
