// What takes seconds to show.

#include <malloc.h>
#include <sched.h>

#include <fstream>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "support/shell.hpp"
#include "tcp/raw_peer.hpp"

namespace longarm::fabric::tcp::test {
namespace {

using Waiting = RawRig;

TEST_F(Waiting, UnfinishedHandshakesEndButAPeerThatDoesNotReadStays) {
  Memory large = pattern(32_MiB);
  const auto registration = device->register_memory(large, read_write);
  Peer asleep = join();
  const End& patient = ends.back();
  asleep.put(read_frame(1, registration->remote_key(), address_of(large), 32_MiB));
  const Peer never_ready = join({.peer_to_peer = true, .ready_by_write = true});
  const End& impatient = ends.back();
  const Peer silent = call();
  Peer halting = call();
  halting.put("MPA ID");

  run_for(3s);
  EXPECT_FALSE(silent.has_input() || halting.has_input() || impatient.closed);
  run_for(11s);
  EXPECT_TRUE(silent.has_input() && halting.has_input() && impatient.closed);

  ASSERT_FALSE(patient.closed) << patient.pair->close_reason().detail;
  for (std::size_t got = 0; got < large.size();) {
    const Memory frame = asleep.get_frame();
    ASSERT_FALSE(frame.empty());
    got += Header(frame.data()).length() - tagged_header_size;
  }
}

TEST_F(Waiting, AnIdleConnectionHoldsAboutAKibibyte) {
  Memory remote(1_MiB), local(1_MiB);
  const auto registration = device->register_memory(remote, read_write);
  const std::vector batch(128,
                          transfer(Opcode::read, {local.data(), 8192}, registration->remote_key(), address_of(remote)));
  const auto use_one = [&] {
    End& client = connect().first;
    client.pair->post(batch, false);
    run_until([&] { return client.batches == 1; });
  };
  use_one();
  const std::size_t before = mallinfo2().uordblks;
  constexpr std::size_t pairs = 200;
  for (std::size_t count = 0; count < pairs; ++count) use_one();
  EXPECT_NO_THROW(run_until([&] { return mallinfo2().uordblks < before + 2 * pairs * 1200; }));
}

/// Moves the process into a network of its own before the rig is made.
struct OwnNetwork {
  OwnNetwork() {
    const uid_t user = getuid();
    isolated = unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0;
    if (!isolated) return;
    std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
    longarm::test::shell("ip link set lo up && ip address add 192.0.2.1 dev lo");
  }
  bool isolated = false;
};

class WaitingAlone : protected OwnNetwork, public RawRig {};

TEST_F(WaitingAlone, BothEndsNoticeACutLinkWithinTenSecondsWhateverTheyWereDoing) {
  if (!isolated && environment("CI") != "true") GTEST_SKIP() << "this host gives no user namespaces";
  ASSERT_TRUE(isolated);
  listen_on("192.0.2.1");
  Memory remote(64_MiB), local(64_MiB);
  const auto registration = device->register_memory(remote, read_write);
  for (int idle = 0; idle < 3; ++idle) connect();
  const auto late = connect();
  const auto reading = connect();
  const auto writing = connect();
  reading.first.post(transfer(Opcode::read, local, registration->remote_key(), address_of(remote)));
  writing.first.post(transfer(Opcode::write, local, registration->remote_key(), address_of(remote)));
  run_until([&] { return reading.first.pair->progress() > 1_MiB; });

  longarm::test::shell(
      "nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; policy drop; }'");
  const TimePoint cut = Clock::now();
  run_for(6500ms);
  late.first.send("just before keepalive would give up");
  late.second.send("and the same from this end");
  run_until([&] { return std::ranges::all_of(ends, &End::closed); });
  EXPECT_LT(Clock::now() - cut, 10s);
  for (const End& end : ends) EXPECT_EQ(end.pair->close_reason().detail, "the peer no longer answers");
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
