// What a relay between the two ends can read, and what comes of its changes.

#include <random>

#include "encryption/pair.hpp"

namespace longarm::test {
namespace {

using OnThePath = EncryptedPair;

TEST_F(OnThePath, NeitherDataNorNamesCanBeRead) {
  const std::string address = start();
  server->handle("secret-method", [](Call call) { call.reply("secret-result", call.input()); });
  for (const Encrypt encrypt : {Encrypt::never, Encrypt::always}) {
    std::string capture;
    {
      Relay relay(address);
      relay.edit_with([&](const std::string& piece, bool) { capture += piece; });
      options.encrypt = encrypt;
      const Connection connection = Client(options).connect(relay.address());
      connection.open("secret-region").read(0, buffer);
      connection.call("secret-method", "secret-args", {.input = "secret-input", .output = buffer});
    }
    const std::string data(ConstBytes(pattern(16, 1000)).text());
    for (const std::string_view text :
         {"secret-region", "secret-method", "secret-args", "secret-input", "secret-result", "LARM", data.c_str()})
      EXPECT_EQ(capture.find(text) != std::string::npos, encrypt == Encrypt::never) << text;
  }
}

TEST_F(OnThePath, AChangedByteEndsTheConnectionAndGivesNoWrongData) {
  enum class Change { flip, drop, replay_byte, replay_piece };
  const std::string address = start();
  const Region target = Region::create(size);
  server->publish("target", target);
  const std::vector<std::byte> sent = pattern(size);
  std::mt19937 random(23);
  for (int round = 0; round < 48; ++round) {
    const auto change = static_cast<Change>(round % 4);
    const bool writes = round / 4 % 2 == 0;
    Relay relay(address);
    const Connection connection = Client(options).connect(relay.address());
    const RemoteRegion remote = connection.open(writes ? "target" : "secret-region");
    // More than a record follows, so that one which has been made longer comes to its end.
    relay.edit_with([&, change, writes, at = static_cast<std::ptrdiff_t>(random() % (round < 16 ? 40 : size / 2))](
                        std::string& piece, bool upstream) mutable {
      if (upstream != writes) return;
      const std::ptrdiff_t here = std::exchange(at, at - std::ssize(piece));
      if (here < 0 || at >= 0) return;
      if (change == Change::flip) piece[here] = static_cast<char>(piece[here] ^ 4);
      if (change == Change::drop) piece.erase(here, 1);
      if (change == Change::replay_byte) piece.insert(here, 1, piece[here]);
      if (change == Change::replay_piece) piece += std::string(piece);
    });
    const Bytes landing = writes ? target.bytes() : Bytes(buffer);
    clear(landing);
    EXPECT_TRUE(fails(Errc::connection_lost, [&] { writes ? remote.write(0, sent) : remote.read(0, buffer); }))
        << round;
    EXPECT_TRUE(eventually([&] { return server->status().clients.empty(); })) << round;
    const auto first_zero = static_cast<std::size_t>(std::ranges::find(landing, std::byte{0}) - landing.begin());
    EXPECT_TRUE(has_pattern(landing.first(first_zero))) << round;
    EXPECT_TRUE(is_zero(landing.subspan(first_zero))) << round;
  }
}

TEST_F(OnThePath, AWholeRecordOrSessionCannotBeReplayed) {
  const std::string address = start();
  std::atomic<int> calls = 0;
  server->handle("count", [&](Call call) {
    ++calls;
    call.reply();
  });
  std::string session;
  {
    Relay relay(address);
    relay.edit_with([&](const std::string& piece, bool upstream) { session += upstream ? piece : ""; });
    const Connection connection = Client(options).connect(relay.address());
    connection.call("count");
    relay.edit_with([](std::string& piece, bool upstream) { piece += upstream ? std::string(piece) : ""; });
    error_of([&] { connection.call("count"); });
    EXPECT_TRUE(eventually([&] { return server->status().clients.empty(); }));
  }
  const int before = calls;
  EXPECT_LE(before, 2);
  const Descriptor again = dial(address);
  ASSERT_TRUE(send_all(again, session));
  while (recv(again.get(), buffer.data(), buffer.size(), 0) > 0) continue;
  EXPECT_EQ(calls, before);
  EXPECT_EQ(server->status().counters.connections_accepted, 1U);
}

TEST_F(OnThePath, BreakingEveryHandshakeNeverLeadsToPlainText) {
  server_options.encrypt = Encrypt::never;
  Relay relay(start());
  std::atomic<int> broken = 0;
  relay.edit_with([&](std::string& piece, bool upstream) {
    if (!upstream || !piece.starts_with('\x16')) return;
    piece = std::string(piece.size(), 'x');
    ++broken;
  });
  options.timeout = 2s;
  EXPECT_TRUE(fails(Errc::timed_out, [&] { return Client(options).connect(relay.address()); }, {"TLS"}));
  EXPECT_GT(broken, 0);
  EXPECT_EQ(server->status().counters.connections_accepted, 0U);
}

}  // namespace
}  // namespace longarm::test
