// Setting connections up and taking them down, with every kind of peer.

#include <arpa/inet.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>

#include "base/error.hpp"
#include "base/host.hpp"
#include "fabric/probe_target.hpp"
#include "fabric/tcp/connection_manager.hpp"
#include "tcp/raw_peer.hpp"

namespace longarm::fabric::tcp::test {
namespace {

class Handshakes : public RawRig {
 protected:
  const CloseReason& await_closure(const End& end) {
    run_until([&] { return end.closed; });
    return end.pair->close_reason();
  }

  /// Answers our end's call to `raw_address`.
  Peer answer(MpaFrame reply, const Memory& behind = {}) {
    Peer peer = pick_up();
    peer.get_mpa_frame(MpaFrame::Kind::request);
    reply.kind = MpaFrame::Kind::reply;
    peer.put(encode(reply) + behind);
    return peer;
  }

  const Memory empty_write = write_frame(placeholder_key, 0, {});
};

TEST_F(Handshakes, PrivateDataOfFullSizeGoesEachWay) {
  const Memory asked = pattern(max_connect_data), granted = pattern(max_accept_data), why = pattern(max_reject_data);
  const End& refused = dial(listener->address(), asked);
  const auto incoming = next_request();
  EXPECT_EQ(incoming->data().text(), ConstBytes(asked).text());
  EXPECT_EQ(incoming->local_address(), listener->address());
  incoming->reject(why);
  EXPECT_EQ(await_closure(refused).cause, CloseReason::Cause::refused);
  EXPECT_EQ(refused.pair->peer_data().text(), ConstBytes(why).text());

  const End& client = dial(listener->address());
  accept(granted);
  run_until([&] { return client.established; });
  EXPECT_EQ(client.pair->peer_data().text(), ConstBytes(granted).text());
}

TEST_F(Handshakes, APortInUseIsNamed) {
  try {
    manager->listen(listener->address(), {});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.errc(), Errc::address_in_use);
    EXPECT_NE(std::string(error.what()).find(listener->address().to_string()), std::string::npos);
  }
}

TEST_F(Handshakes, AServerOfAnotherProtocolIsForeign) {
  const End& client = dial(raw_address());
  Peer peer = pick_up();
  peer.get_mpa_frame(MpaFrame::Kind::request);
  EXPECT_EQ(client.pair->handshake_state(), "TCP connected, but no iWARP reply: is it a Longarm server?");
  peer.put("SSH-2.0\r\n");
  EXPECT_EQ(await_closure(client).cause, CloseReason::Cause::foreign);
  EXPECT_NE(client.pair->close_reason().detail.find("'SSH-2.0\\x0d\\x0a'"), std::string::npos);
}

TEST_F(Handshakes, AServerThatClosesIsTriedOnceWithRevisionOne) {
  const End& client = dial(raw_address(), "hello");
  EXPECT_EQ(pick_up().get_mpa_frame(MpaFrame::Kind::request).revision, 2);
  const Peer old = answer({.revision = 1, .enhanced = false});
  run_until([&] { return client.established; });

  const End& unlucky = dial(raw_address(), "hello");
  pick_up().get_mpa_frame(MpaFrame::Kind::request);
  const MpaFrame second = pick_up().get_mpa_frame(MpaFrame::Kind::request);
  EXPECT_EQ(second.revision, 1);
  EXPECT_EQ(ConstBytes(second.data).text(), "hello");
  EXPECT_EQ(await_closure(unlucky).cause, CloseReason::Cause::unreachable);
  EXPECT_NE(unlucky.pair->close_reason().detail.find("closed it with no iWARP reply"), std::string::npos);
}

TEST_F(Handshakes, AReplyMayAskForCrcsAndHaveAFrameBehindIt) {
  const End& client = dial(raw_address());
  Peer peer = answer({.crc = true}, with_crc(send_frame(1, "first")));
  EXPECT_EQ(peer.get_frame(), with_crc(empty_write));
  run_until([&] { return !client.messages.empty(); });
  Memory large = pattern(50'000);
  client.post(transfer(Opcode::write, large, 7, 0), false);
  EXPECT_TRUE(peer.get_frame() == with_crc(write_frame(7, 0, large)));
}

TEST_F(Handshakes, ReadsStayWithinTheDepthOfTheReply) {
  const End& client = dial(raw_address());
  Peer peer = answer({.reads_served = 1, .reads_issued = 1});
  EXPECT_EQ(peer.get_frame(), empty_write);
  Memory sink(1);
  for (int count = 0; count < 2; ++count) client.post(transfer(Opcode::read, sink, 7, 0));
  EXPECT_EQ(Header(peer.get_frame().data()).sequence(), 1U);
  run_for(20ms);
  EXPECT_FALSE(peer.has_input());
  peer.put(response_frame(0, "x"));
  EXPECT_EQ(Header(peer.get_frame().data()).sequence(), 2U);
}

TEST_F(Handshakes, WritesAreConfirmedByReadingThePeersProbeTargetIfItNamesOne) {
  const ProbeTarget probe_target{.address = 0x1234, .key = 77};
  Memory source(3);
  const auto expect_confirmation = [&](Peer& peer, const End& end) {
    end.post(transfer(Opcode::write, source, 7, 0));
    EXPECT_EQ(peer.get_frame(), write_frame(7, 0, source));
    EXPECT_EQ(peer.get_frame(), read_frame(1, {0, probe_target.address, placeholder_key, probe_target.key, 1}));
    EXPECT_EQ(end.batches, 0U);
    peer.put(response_frame(0, "x"));
    run_until([&] { return end.batches == 1; });
  };
  const End& client = dial(raw_address());
  Peer server = answer({.data = probe_target.behind("yes", max_accept_data)});
  EXPECT_EQ(server.get_frame(), empty_write);
  EXPECT_EQ(client.pair->peer_data().size(), max_accept_data);
  expect_confirmation(server, client);

  Peer active = join({.data = probe_target.behind("hello", max_connect_data)});
  active.put(empty_write);
  expect_confirmation(active, ends.back());
}

TEST_F(Handshakes, ADeviceIsNudgedUntilItAnswers) {
  peer_autonomous = true;
  dial(raw_address());
  Peer peer = answer({});
  for (int count = 0; count < 4; ++count) EXPECT_EQ(peer.get_frame(), empty_write);
  peer.put(send_frame(1, "awake"));
  run_until([&] { return !ends.back().messages.empty(); });
  while (peer.has_input()) peer.get_frame();
  run_for(100ms);
  EXPECT_FALSE(peer.has_input());
}

TEST_F(Handshakes, ThePassiveSideWaitsForEachKindOfReadyMessage) {
  const std::vector<std::pair<MpaFrame, Memory>> cases{
      {{.revision = 1, .enhanced = false}, empty_write},
      {{.peer_to_peer = true, .ready_by_write = true}, empty_write},
      {{.peer_to_peer = true, .ready_by_read = true}, read_frame(1, 0, 0, 0)},
      {{.peer_to_peer = true, .ready_by_send = true}, send_frame(1, {})}};
  for (const auto& [request, ready] : cases) {
    Peer peer = join(request);
    const End& server = ends.back();
    server.send("early");
    run_for(10ms);
    EXPECT_FALSE(peer.has_input());
    peer.put(ready + send_frame(request.ready_by_send ? 2 : 1, "real"));
    if (request.ready_by_read) {
      EXPECT_EQ(Header(peer.get_frame().data()).message(), Message::read_response);
    }
    EXPECT_EQ(peer.get_frame(), send_frame(1, "early"));
    run_until([&] { return !server.messages.empty(); });
    EXPECT_EQ(server.messages, std::vector<std::string>{"real"});
  }
}

TEST_F(Handshakes, GarbageIsDroppedAndMarkersAreRefused) {
  Peer browser = call();
  browser.put("GET");
  EXPECT_TRUE(browser.get(1).empty());
  Peer marked = call();
  marked.put(encode({.markers = true}));
  EXPECT_TRUE(marked.get_mpa_frame(MpaFrame::Kind::reply).rejected);
  EXPECT_TRUE(requests.empty());
}

TEST_F(Handshakes, AFloodOfSilentConnectionsIsCappedAndLocksNobodyOut) {
  const std::uint64_t before = descriptors_in_use();
  std::vector<Peer> flood;
  while (flood.size() < 4 * SoftConnectionManager::max_pending) flood.push_back(call());
  const TimePoint start = Clock::now();
  expect_service();
  EXPECT_LT(Clock::now() - start, SoftConnectionManager::request_timeout);
  EXPECT_LE(descriptors_in_use(), before + flood.size() + SoftConnectionManager::max_pending + 2);
}

TEST_F(Handshakes, RunningOutOfDescriptorsNeitherSpinsNorStopsTheListener) {
  Peer peer = call();
  peer.put(encode({}));
  rlimit limit{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
  const rlimit none{3, limit.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  int wakes = 0;
  for (const TimePoint end = Clock::now() + 200ms; Clock::now() < end;) {
    pollfd wait{manager->fd(), POLLIN, 0};
    wakes += ::poll(&wait, 1, 10);
    manager->service();
  }
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
  EXPECT_LT(wakes, 20);
  accept();
  EXPECT_FALSE(peer.get_mpa_frame(MpaFrame::Kind::reply).rejected);
}

TEST_F(Handshakes, ACallbackMayDestroyItsListener) {
  std::unique_ptr<Listener> brief;
  int calls = 0;
  brief = manager->listen(listener->address().with_port(0), [&](std::unique_ptr<ConnectRequest>) {
    brief.reset();
    ++calls;
  });
  const SocketAddress address = brief->address();
  const End& first = dial(address);
  await_closure(first);
  await_closure(dial(address));
  EXPECT_EQ(calls, 1);
}

TEST_F(Handshakes, AChildsCopiesKeepNeitherAConnectionNorAListenerAlive) {
  const auto both = connect();
  const pid_t child = check(fork(), "fork");
  if (child == 0) _exit(sleep(20) == 0 ? 0 : 1);
  const SocketAddress address = listener->address();
  both.first.pair.reset();
  listener.reset();
  EXPECT_NO_THROW(await_closure(both.second));
  EXPECT_NO_THROW(await_closure(dial(address)));
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_F(Handshakes, NeitherRefusalsNorDisconnectsLeaveSocketsBehind) {
  // An address of its own, where no other test's sockets linger.
  listen_on("127.0.50.44");
  for (int count = 0; count < 20; ++count) {
    connect();
    End& refused = dial(listener->address());
    next_request()->reject("no");
    await_closure(refused);
    ends.clear();
  }
  const std::string ours =
      fmt::format("{:08X}:{:04X}", inet_addr(listener->address().host().c_str()), listener->address().port());
  std::ifstream table("/proc/net/tcp");
  int sockets = 0;
  for (std::string line; std::getline(table, line);) sockets += line.find(ours) != std::string::npos ? 1 : 0;
  EXPECT_EQ(sockets, 1);
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
