#include <algorithm>

#include "fabric/rig.hpp"

namespace longarm::fabric::contract {
namespace {

using Transfers = Rig;
using Messages = Rig;

TEST_F(Transfers, EitherSideReadsTheOther) {
  const Link link = connect();
  for (const bool from_client : {true, false}) {
    for (const std::size_t size : std::array<std::size_t, 3>{8, 4104, 1_MiB}) {
      const Block source(from_client ? *server.device : *client.device, size, {.remote_read = true});
      const Block sink(from_client ? *client.device : *server.device, size, {.read_sink = true});
      source.fill(1);
      ASSERT_TRUE(carry_out(from_client ? link.near : link.far, {transfer(Opcode::read, sink, source)}));
      EXPECT_TRUE(sink.holds(1)) << size;
    }
  }
}

TEST_F(Transfers, AConfirmedWriteIsInThePeersMemory) {
  const Link link = connect();
  const Block source(*client.device, 1_MiB, {});
  const Block target(*server.device, 1_MiB, {.remote_write = true});
  for (unsigned seed = 1; seed <= 5; ++seed) {
    source.fill(seed);
    ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::write, source, target)}));
    ASSERT_TRUE(target.holds(seed));
  }
}

TEST_F(Transfers, ConfirmingAWriteLeavesEarlierReadBuffersAlone) {
  const Link link = connect();
  const Block target(*server.device, 64, {.remote_read = true, .remote_write = true});
  const Block sink(*client.device, 64, {.read_sink = true});
  const Block source(*client.device, 64, {});
  for (std::uint32_t i = 0; i < 4 * send_slots; ++i) {
    ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::read, sink, target)}));
  }
  sink.fill(7);
  for (std::uint32_t i = 0; i < send_slots; ++i) {
    ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::write, source, target)}));
  }
  EXPECT_TRUE(sink.holds(7));
}

TEST_F(Transfers, AWriteIsConfirmedWhileThePeerIsBusySending) {
  const Link link = connect();
  const Block target(*server.device, 1_MiB, {.remote_read = true, .remote_write = true});
  const Block own(*client.device, 1_MiB, {.read_sink = true});
  for (int i = 0; i < 3; ++i) link.near.post({transfer(Opcode::read, own, target)});
  link.near.post({transfer(Opcode::write, own, target, 0, 8)});
  ASSERT_TRUE(run_until([&] { return link.near.batches == 4 || link.near.closed > 0; }));
  EXPECT_EQ(link.near.closed, 0U) << link.near.pair->close_reason().detail;
}

TEST_F(Transfers, AnUnconfirmedWritesBufferIsFreeAndItLandsBeforeALaterSend) {
  const Link link = connect();
  const Block source(*client.device, 512_KiB, {});
  const Block target(*server.device, 512_KiB, {.remote_write = true});
  for (unsigned seed = 1; seed <= 5; ++seed) {
    source.fill(seed);
    ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::write, source, target), copied_send("written")}, false));
    std::fill(source.bytes().rbegin(), source.bytes().rbegin() + 8192, std::byte{0});
    ASSERT_TRUE(run_until([&] { return link.far.messages.size() == seed; }));
    ASSERT_TRUE(target.holds(seed));
  }
}

TEST_F(Transfers, AFullQueueOfReadsPastTheDepthGivesOneCompletion) {
  const Link link = connect();
  constexpr std::uint32_t count = send_slots - batch_overhead;
  const Block source(*server.device, count * 64, {.remote_read = true});
  const Block sink(*client.device, count * 64, {.read_sink = true});
  std::vector<WorkRequest> batch(count);
  for (std::uint32_t i = 0; i < count; ++i) batch[i] = transfer(Opcode::read, sink, source, i * 64, 64);
  for (unsigned round = 1; round <= 10; ++round) {
    source.fill(round);
    link.near.pair->post(batch, true);
    ASSERT_TRUE(run_until([&] { return link.near.batches >= round; }));
    ASSERT_TRUE(sink.holds(round));
  }
  run_for(50ms);
  EXPECT_EQ(link.near.batches, 10U);
}

TEST_F(Transfers, ASendNeverFinishesABatchAheadOfARead) {
  const Link link = connect();
  const Block source(*server.device, 1_MiB, {.remote_read = true});
  const Block sink(*client.device, 1_MiB, {.read_sink = true});
  source.fill(1);
  ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::read, sink, source), copied_send("same batch")}, false));
  EXPECT_TRUE(sink.holds(1));

  source.fill(2);
  link.near.post({transfer(Opcode::read, sink, source)}, false);
  ASSERT_TRUE(carry_out(link.near, {copied_send("next batch")}, false));
  EXPECT_TRUE(sink.holds(2));
  EXPECT_TRUE(run_until([&] { return link.near.batches == 3; }));
}

TEST_F(Transfers, ProgressGrowsAsBytesMove) {
  const Link link = connect();
  const Block source(*server.device, 1_MiB, {.remote_read = true});
  const Block sink(*client.device, 1_MiB, {.read_sink = true});
  const std::uint64_t before = link.near.pair->progress();
  ASSERT_TRUE(carry_out(link.near, {transfer(Opcode::read, sink, source)}));
  EXPECT_GT(link.near.pair->progress(), before);
}

TEST_F(Messages, CopiedRequestsNeedNeitherAKeyNorTheirBufferAfterwards) {
  const Link link = connect();
  const std::uint32_t most = client.device->capabilities().max_inline;
  ASSERT_GE(most, 8U);
  const Block target(*server.device, 8, {.remote_write = true});
  std::string text(most, 'x');
  WorkRequest write = copied_send({text.data(), 8});
  write.opcode = Opcode::write;
  write.remote_key = Target(target).key;
  write.remote_address = target.address();
  link.near.post({write, copied_send(text)});
  std::fill(text.begin(), text.end(), '-');
  ASSERT_TRUE(run_until([&] { return !link.far.messages.empty(); }));
  EXPECT_EQ(link.far.messages[0], std::string(most, 'x'));
  EXPECT_EQ(ConstBytes(target.bytes()).text(), "xxxxxxxx");
}

TEST_F(Messages, ArriveWholeAndInOrder) {
  const Link link = connect();
  const Block large(*server.device, message_size, {});
  large.fill(3);
  ASSERT_TRUE(carry_out(link.far, {copied_send("a"), transfer(Opcode::send, large, {0, 0}), copied_send("b")}));
  ASSERT_TRUE(run_until([&] { return link.near.messages.size() == 3; }));
  EXPECT_TRUE(link.near.messages ==
              (std::vector<std::string>{"a", std::string(ConstBytes(large.bytes()).text()), "b"}));
}

TEST_F(Messages, OneTooLongForItsReceiveEndsTheConnection) {
  const Link link = connect();
  const Block large(*client.device, message_size + 8, {});
  link.near.post({transfer(Opcode::send, large, {0, 0})});
  ASSERT_TRUE(run_until([&] { return link.far.closed > 0; }));
  EXPECT_TRUE(link.far.messages.empty());
}

TEST_F(Messages, SharedReceivesNameTheirSender) {
  if (server.device->capabilities().max_srq == 0) GTEST_SKIP() << "the device has no shared receive queues";
  server.share_receives();
  const std::array links{connect(), connect(), connect(), connect()};
  for (std::size_t round = 1; round <= shared_receives; ++round) {
    for (std::size_t i = 0; i < links.size(); ++i)
      ASSERT_TRUE(carry_out(links[i].near, {copied_send(std::to_string(i))}));
    for (const Link& link : links) ASSERT_TRUE(run_until([&] { return link.far.messages.size() == round; }));
  }
  for (std::size_t i = 0; i < links.size(); ++i) {
    EXPECT_EQ(links[i].far.messages, std::vector(shared_receives, std::to_string(i)));
  }
}

}  // namespace
}  // namespace longarm::fabric::contract
