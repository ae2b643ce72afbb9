// Both ends are ours.

#include <poll.h>

#include <set>
#include <thread>

#include "tcp/rig.hpp"

namespace longarm::fabric::tcp::test {
namespace {

class Transfers : public Rig {
 protected:
  std::pair<End&, End&> both = connect();
  End& client = both.first;
  End& server = both.second;
};

TEST_F(Transfers, ReadsAndWritesOfEverySizeArriveIntact) {
  for (const std::size_t size : {1, 2, 3, 64, 2047, 2048, 16'384, 64'704, 64'705, 129'408, 1 << 20, 9'000'001}) {
    Memory remote(size);
    Memory source = pattern(size);
    Memory sink(size);
    const auto registration = device->register_memory(remote, read_write);
    complete(client, transfer(Opcode::write, source, registration->remote_key(), address_of(remote)));
    EXPECT_TRUE(remote == source) << size;
    complete(client, transfer(Opcode::read, sink, registration->remote_key(), address_of(remote)));
    EXPECT_TRUE(sink == source) << size;
  }
}

TEST_F(Transfers, ReadsPastTheDepthWaitAndGiveOneCompletion) {
  Memory remote = pattern(64'000);
  Memory sink(remote.size());
  const auto registration = device->register_memory(remote, read_write);
  std::vector<WorkRequest> batch;
  for (std::size_t at = 0; at < sink.size(); at += 64) {
    batch.push_back(transfer(Opcode::read, {&sink[at], 64}, registration->remote_key(), address_of(remote) + at));
  }
  client.pair->post(batch, false);
  run_until([&] { return client.batches == 1; });
  EXPECT_TRUE(sink == remote);
  EXPECT_GE(client.pair->progress(), sink.size());
}

TEST_F(Transfers, BothEndsMoveBulkAtOnceWithMessagesInOrder) {
  Memory remote = pattern(8_MiB);
  std::array sinks{Memory(remote.size()), Memory(remote.size())};
  std::array targets{Memory(remote.size()), Memory(remote.size())};
  std::vector<std::unique_ptr<Registration>> keys;
  keys.push_back(device->register_memory(remote, read_write));
  std::vector<std::string> sent(300);
  for (std::size_t at = 0; at < sent.size(); ++at) sent[at].assign(at * 7, static_cast<char>('a' + at % 26));

  for (const std::size_t side : {0, 1}) {
    End& end = side == 0 ? client : server;
    keys.push_back(device->register_memory(targets[side], read_write));
    end.post(transfer(Opcode::read, sinks[side], keys[0]->remote_key(), address_of(remote)));
    end.post(transfer(Opcode::write, remote, keys.back()->remote_key(), address_of(targets[side])));
  }
  for (std::size_t count = 0; count < sent.size(); ++count) {
    client.send(sent[count]);
    run_until([&] { return count < server.messages.size() + receive_count - 1; });
  }
  run_until([&] { return client.batches == 2 + sent.size() && server.batches == 2 && server.messages == sent; });
  for (const Memory& memory : {sinks[0], sinks[1], targets[0], targets[1]}) EXPECT_TRUE(memory == remote);
}

TEST_F(Transfers, AMessageMayBeEmptyOrSpanFrames) {
  Memory large = pattern(receive_size);
  client.send("");
  complete(client, transfer(Opcode::send, large, 0, 0));
  run_until([&] { return server.messages.size() == 2; });
  EXPECT_EQ(server.messages[0], "");
  EXPECT_TRUE(server.messages[1] == ConstBytes(large).text());
}

TEST_F(Transfers, TheServerMaySpeakFirst) {
  server.send("hello");
  run_until([&] { return !client.messages.empty(); });
  EXPECT_EQ(client.messages[0], "hello");
}

TEST_F(Transfers, AMessageSentJustBeforeLeavingIsDelivered) {
  client.send("goodbye");
  client.pair.reset();
  server.send("anyone there?");
  run_until([&] { return server.closed; });
  EXPECT_EQ(server.messages, std::vector<std::string>{"goodbye"});
  EXPECT_EQ(server.pair->close_reason().cause, CloseReason::Cause::left);
}

TEST_F(Transfers, AWindowWorksUntilInvalidatedEvenAfterItsTagWraps) {
  Memory memory(64);
  const auto window = device->create_window();
  WorkRequest bind = transfer(Opcode::bind, memory, 0, 0);
  bind.window = window.get();
  bind.window_writable = true;
  for (unsigned round = 0; round < 300; ++round) {
    const std::uint32_t previous = std::exchange(bind.remote_key, window->next_key());
    ASSERT_NE(bind.remote_key, previous);
    complete(client, bind);
    Memory source = pattern(memory.size(), round);
    complete(server, transfer(Opcode::write, source, bind.remote_key, address_of(memory)));
    ASSERT_EQ(memory, source);
    complete(client, {.opcode = Opcode::invalidate, .remote_key = bind.remote_key, .window = window.get()});
  }
  const Memory before = memory;
  Memory late(memory.size());
  complete(server, transfer(Opcode::write, late, bind.remote_key, address_of(memory)));
  EXPECT_EQ(memory, before);
  EXPECT_EQ(server.pair->close_reason().detail, "the peer ended the connection over an invalid key");
}

TEST_F(Transfers, AWindowIsUselessOnAnotherConnection) {
  Memory memory = pattern(64);
  const auto window = device->create_window();
  WorkRequest bind = transfer(Opcode::bind, memory, window->next_key(), 0);
  bind.window = window.get();
  complete(client, bind);

  End& other = connect().second;
  Memory sink(memory.size());
  complete(other, transfer(Opcode::read, sink, bind.remote_key, address_of(memory)));
  EXPECT_TRUE(other.closed);
  EXPECT_EQ(sink, Memory(sink.size()));
  complete(server, transfer(Opcode::read, sink, bind.remote_key, address_of(memory)));
  EXPECT_EQ(sink, memory);
}

TEST_F(Transfers, KeysAreNotReissuedSoon) {
  std::set<std::uint32_t> seen;
  for (int count = 0; count < 20'000; ++count) {
    ASSERT_TRUE(seen.insert(device->register_memory({}, read_write)->remote_key()).second);
  }
}

// The sanitizers see any touch of the freed memory.
TEST_F(Transfers, MemoryMayBeFreedOnAnotherThreadWhileAPeerUsesIt) {
  for (int round = 0; round < 20; ++round) {
    End& user = connect().first;
    auto remote = std::make_unique<Memory>(round % 4 < 2 ? 1000 : 1_MiB);
    Memory local(remote->size());
    auto registration = device->register_memory(*remote, read_write);
    const WorkRequest request =
        transfer(round % 2 == 0 ? Opcode::read : Opcode::write, local, registration->remote_key(), address_of(*remote));
    complete(user, request);
    const std::jthread revoker([&] {
      registration.reset();
      remote.reset();
    });
    while (!user.closed) complete(user, request);
    EXPECT_EQ(user.pair->close_reason().cause, CloseReason::Cause::broken);
  }
}

TEST_F(Transfers, ASmallReadDoesNotWaitForAnotherConnectionsBulk) {
  Memory remote = pattern(32_MiB);
  Memory bulk(remote.size());
  Memory small(64);
  const auto registration = device->register_memory(remote, read_write);
  End& other = connect().first;
  client.post(transfer(Opcode::read, bulk, registration->remote_key(), address_of(remote)));
  run_until([&] { return client.pair->progress() > 4_MiB; });

  const std::uint64_t before = client.pair->progress();
  complete(other, transfer(Opcode::read, small, registration->remote_key(), address_of(remote)));
  EXPECT_LT(client.pair->progress() - before, 2_MiB);
  run_until([&] { return client.batches == 1; });
}

TEST_F(Transfers, AnArmedQueueWakesForALaterPostAndForABusyConnection) {
  const auto readable = [&](int timeout_ms) {
    pollfd wait{queue->fd(), POLLIN, 0};
    return ::poll(&wait, 1, timeout_ms) == 1;
  };
  std::array<Completion, 4> completions;
  // A queue of its own thread would hear one connection only; do the same here, until it is read directly.
  Memory remote(8);
  const auto registration = device->register_memory(remote, read_write);
  const WorkRequest write = transfer(Opcode::write, remote, registration->remote_key(), address_of(remote));
  for (int count = 0; count < 50; ++count) {
    client.post(write, false);
    while (queue->poll(completions) != 0) continue;
  }
  ASSERT_TRUE(queue->arm());
  client.post(write, false);
  EXPECT_TRUE(readable(0));
  EXPECT_FALSE(queue->arm());
  EXPECT_EQ(queue->poll(completions), 1U);

  ASSERT_TRUE(queue->arm());
  client.pair.reset();
  EXPECT_TRUE(readable(500));
  run_until([&] { return server.closed; });
}

TEST_F(Transfers, MessagesOfADestroyedPairGiveTheirSharedReceivesBack) {
  for (int count = 0; count < 3; ++count) server.send("unread");
  run_until([&] { return client.messages.size() == 3; });
  for (int count = 0; count < 3; ++count) client.send("unread");
  std::array<Completion, 3> sends;
  ASSERT_EQ(queue->poll(sends), 3U);
  Completion first;
  while (queue->poll({&first, 1}) == 0) continue;
  ASSERT_EQ(first.kind, Completion::Kind::received);
  server.pair.reset();
  run_until([&] { return client.closed; });
  EXPECT_EQ(discarded.size(), 2U);
  EXPECT_TRUE(server.messages.empty());
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
