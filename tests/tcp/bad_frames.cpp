// A connected peer that breaks the rules.

#include <malloc.h>

#include "tcp/raw_peer.hpp"

namespace longarm::fabric::tcp::test {
namespace {

class BadFrames : public RawRig {
 protected:
  void expect_cut_off(const Memory& frames, Fault fault, const MpaFrame& request = {}) {
    Peer peer = join(request);
    const End& server = ends.back();
    peer.put(frames);
    EXPECT_EQ(peer.get_terminate(), fault) << describe(fault);
    run_until([&] { return server.closed; });
    EXPECT_EQ(server.pair->close_reason().detail, "the peer was cut off for " + describe(fault));
    EXPECT_TRUE(memory == pattern(memory.size()));
  }

  static Memory changed(Memory frame, std::size_t at, std::uint8_t value) {
    frame[at] = std::byte{value};
    return frame;
  }

  Memory memory = pattern(300);
  const Bytes middle{&memory[100], 100};
  const std::uint64_t start = address_of(memory) + 100;
  const std::unique_ptr<Registration> open = device->register_memory(middle, read_write);
  const std::uint32_t key = open->remote_key();
};

TEST_F(BadFrames, AWriteNeedsALiveKeyTheRightAndTheRange) {
  const auto read_only = device->register_memory(middle, {.local_write = true, .read_sink = true, .remote_read = true});
  expect_cut_off(write_frame(key + 1, start, "x"), Fault::sink_key);
  expect_cut_off(write_frame(0, start, "x"), Fault::sink_key);
  expect_cut_off(write_frame(placeholder_key, start, "x"), Fault::sink_key);
  expect_cut_off(write_frame(read_only->remote_key(), start, "x"), Fault::access);
  expect_cut_off(write_frame(key, start - 1, "xx"), Fault::sink_bounds);
  expect_cut_off(write_frame(key, start + 99, "xx"), Fault::sink_bounds);
  expect_cut_off(write_frame(key, UINT64_MAX, "xx"), Fault::sink_wraps);
  expect_service();
}

TEST_F(BadFrames, AReadNeedsALiveKeyTheRightAndTheRange) {
  const auto write_only = device->register_memory(middle, {.remote_write = true});
  expect_cut_off(read_frame(1, key + 1, start, 1), Fault::source_key);
  expect_cut_off(read_frame(1, write_only->remote_key(), start, 1), Fault::access);
  expect_cut_off(read_frame(1, key, start - 1, 2), Fault::source_bounds);
  expect_cut_off(read_frame(1, key, start, 101), Fault::source_bounds);
  expect_cut_off(read_frame(1, key, start, UINT32_MAX), Fault::source_bounds);
  expect_cut_off(read_frame(1, key, UINT64_MAX, 2), Fault::source_wraps);
}

TEST_F(BadFrames, AGoodAccessExcusesNoBadOneBehindIt) {
  const auto read_only = device->register_memory(middle, {.remote_read = true});
  const Memory good = read_frame(1, read_only->remote_key(), start, 100);
  expect_cut_off(good + write_frame(read_only->remote_key(), start, "x"), Fault::access);
  expect_cut_off(good + read_frame(2, read_only->remote_key(), start + 1, 100), Fault::source_bounds);
  expect_cut_off(good + read_frame(2, read_only->remote_key(), start - 1, 1), Fault::source_bounds);
  expect_cut_off(good + read_frame(2, read_only->remote_key() + 1, start, 1), Fault::source_key);
}

TEST_F(BadFrames, AHeaderMustMakeSense) {
  const Memory write = write_frame(key, start, "x");
  expect_cut_off(Memory(100, std::byte{0xff}), Fault::tagged_version);
  expect_cut_off(changed(send_frame(1, "x"), 2, 0x42), Fault::untagged_version);
  expect_cut_off(changed(write, 3, 0x80), Fault::bad_rdmap_version);
  expect_cut_off(changed(write, 3, 0x48), Fault::opcode);
  expect_cut_off(changed(write, 3, 0x43), Fault::opcode);
  expect_cut_off(changed(write, 1, 13), Fault::malformed);
  expect_cut_off(changed(read_frame(1, key, start, 1), 1, 47), Fault::malformed);
  expect_cut_off(changed(read_frame(1, key, start, 1), 11, 0), Fault::queue);
  expect_cut_off(changed(send_frame(1, "x"), 11, 1), Fault::queue);
}

TEST_F(BadFrames, MessagesMustComeInSequenceAndFit) {
  expect_cut_off(send_frame(2, "x"), Fault::sequence);
  expect_cut_off(send_frame(1, "x") + send_frame(1, "x"), Fault::sequence);
  expect_cut_off(read_frame(0, key, start, 1), Fault::sequence);
  expect_cut_off(send_frame(1, "x", 0, false) + send_frame(1, "x", 2), Fault::offset);
  Memory endless;
  for (std::uint32_t offset = 0; offset < receive_size; offset += 60'000) {
    endless = endless + send_frame(1, Memory(60'000), offset, false);
  }
  expect_cut_off(endless, Fault::too_long);
}

TEST_F(BadFrames, AResponseMustMatchTheOldestRead) {
  expect_cut_off(response_frame(0, "x"), Fault::opcode);
  const std::vector<std::pair<Memory, Fault>> cases{
      {tagged_frame(Message::read_response, key, 0, Memory(100), true), Fault::sink_key},
      {response_frame(1, Memory(99)), Fault::sink_bounds},
      {response_frame(0, Memory(99)), Fault::sink_bounds},
      {response_frame(0, Memory(101), false), Fault::sink_bounds}};
  for (const auto& [response, fault] : cases) {
    Peer peer = join();
    ends.back().post(transfer(Opcode::read, middle, 5, 0));
    peer.put(write_frame(placeholder_key, 0, {}));
    peer.get_frame();
    peer.put(response);
    EXPECT_EQ(peer.get_terminate(), fault);
    EXPECT_EQ(ends.back().batches, 0U);
    EXPECT_TRUE(memory == pattern(memory.size()));
  }
}

TEST_F(BadFrames, AnEarlyResponseMustMatchItsOffer) {
  const Memory offer = offer_frame(5, 0, 100);
  expect_cut_off(early_frame(0, "x"), Fault::sink_bounds);
  expect_cut_off(offer + offer, Fault::sequence);
  expect_cut_off(offer_frame(5, 0, 0), Fault::malformed);
  expect_cut_off(offer + early_frame(0, Memory(99)), Fault::sink_bounds);
  expect_cut_off(offer + early_frame(1, Memory(99)), Fault::sink_bounds);
  expect_cut_off(offer + early_frame(0, Memory(101), false), Fault::sink_bounds);
  expect_cut_off(offer + early_frame(0, Memory(100)) + early_frame(100, {}), Fault::sink_bounds);
}

TEST_F(BadFrames, AReadThatAwaitsAnEarlyResponseTakesNoOther) {
  Peer peer = join();
  peer.put(offer_frame(5, 0, 100) + send_frame(1, "call"));
  run_until([&] { return !ends.back().messages.empty(); });
  ends.back().post(transfer(Opcode::read, middle, 5, 0));
  peer.put(response_frame(0, Memory(100)));
  EXPECT_EQ(peer.get_terminate(), Fault::opcode);
  EXPECT_TRUE(memory == pattern(memory.size()));
}

TEST_F(BadFrames, ABadCrcPlacesNothing) {
  expect_cut_off(changed(with_crc(write_frame(key, start, "hello")), 17, 0), Fault::crc, {.crc = true});
}

TEST_F(BadFrames, ReadsBeyondTheDepthEndTheConnection) {
  Memory reads;
  for (std::uint32_t count = 1; count <= read_depth + 1; ++count) reads = reads + read_frame(count, key, start, 1);
  expect_cut_off(reads, Fault::too_many_reads);
}

TEST_F(BadFrames, APeerMayInvalidateItsOwnWindowButNoRegistration) {
  expect_cut_off(invalidating_frame(1, "x", key), Fault::cannot_invalidate);

  Peer peer = join();
  const auto window = device->create_window();
  WorkRequest bind = transfer(Opcode::bind, middle, window->next_key(), 0);
  bind.window = window.get();
  ends.back().post(bind);
  peer.put(read_frame(1, bind.remote_key, start, 1) + invalidating_frame(1, "done", bind.remote_key) +
           read_frame(2, bind.remote_key, start, 1));
  EXPECT_EQ(peer.get_terminate(), Fault::source_key);
  EXPECT_EQ(ends.back().messages, std::vector<std::string>{"done"});
}

TEST_F(BadFrames, AFloodOfMessagesLeavesOthersTheirReceives) {
  Peer flooder = join();
  const End& flooded = ends.back();
  Peer modest = join();
  const End& served = ends.back();
  Memory flood;
  for (std::uint32_t count = 1; count <= 100; ++count) flood = flood + send_frame(count, "more");
  flooder.put(flood);
  modest.put(send_frame(1, "one"));
  run_until([&] { return flooded.closed && (served.closed || !served.messages.empty()); });
  EXPECT_FALSE(served.closed);
  EXPECT_EQ(flooder.get_terminate(), Fault::no_receive);
}

TEST_F(BadFrames, HalfAMessageGivesItsSharedReceiveBack) {
  for (std::uint32_t count = 0; count < 2 * receive_count; ++count) {
    join().put(ConstBytes(send_frame(1, Memory(100))).first(60));
    run_until([&] { return ends.back().closed; });
    EXPECT_EQ(ends.back().pair->close_reason().cause, CloseReason::Cause::left);
  }
  expect_service();
}

TEST_F(BadFrames, PeersThatStopAnywhereInAFrameHoldUpNobody) {
  const Memory frame = read_frame(1, key, start, 100);
  std::vector<Peer> peers;
  for (std::size_t cut = 1; cut < frame.size(); ++cut) peers.emplace_back(join()).put(ConstBytes(frame).first(cut));
  expect_service();
  for (std::size_t cut = 1; cut < frame.size(); ++cut) {
    peers[cut - 1].put(ConstBytes(frame).subspan(cut));
    EXPECT_EQ(peers[cut - 1].get_frame(), tagged_frame(Message::read_response, 9, 0, middle, true));
  }
}

TEST_F(BadFrames, APeerThatNeverReadsCostsAFrameAndLosesAWithdrawnKey) {
  auto large = std::make_unique<Memory>(32_MiB);
  auto registration = device->register_memory(*large, read_write);
  Peer peer = join();
  const std::size_t heap_before = mallinfo2().uordblks + mallinfo2().hblkhd;
  for (std::uint32_t count = 1; count <= read_depth; ++count) {
    peer.put(read_frame(count, registration->remote_key(), address_of(*large), 32_MiB));
  }
  run_for(200ms);
  EXPECT_LT(mallinfo2().uordblks + mallinfo2().hblkhd, heap_before + 256_KiB);
  run_until([&] { return queue->arm(); });
  const End& server = ends.back();
  expect_service();

  registration.reset();
  large.reset();
  peer.get_terminate();
  EXPECT_TRUE(server.closed);
}

TEST_F(BadFrames, ATerminateIsReportedAndNotAnswered) {
  Peer peer = join();
  End& server = ends.back();
  peer.put(encode_terminate({.fault = Fault::no_receive, .header = {}}, false));
  run_until([&] { return server.closed; });
  EXPECT_EQ(server.pair->close_reason().detail, "the peer ended the connection over " + describe(Fault::no_receive));
  server.pair.reset();
  EXPECT_TRUE(peer.get(1).empty());
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
