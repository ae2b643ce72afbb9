// Payloads that follow their message at once.

#include "tcp/raw_peer.hpp"

namespace longarm::fabric::tcp::test {
namespace {

class EarlyResponses : public RawRig {
 protected:
  /// Sends a message with an offer, and READs once that has come: at once, or after the early bytes have gone by.
  /// Returns whether the offering end was asked for the bytes.
  bool needs_round_trip(End& client, End& server, std::size_t size, bool at_once) {
    Memory source = pattern(size, ++seed_);
    Memory sink(size);
    Traffic traffic;
    const auto lent = device->register_memory(source, {.remote_read = true, .traffic = &traffic});
    std::string text = "call";
    const std::array batch{transfer(Opcode::send, text, 0, 0),
                           transfer(Opcode::offer, source, lent->remote_key(), address_of(source))};
    const std::size_t batches = client.batches;
    server.messages.clear();
    client.pair->post(batch, false);
    run_until([&] { return !server.messages.empty(); });
    if (!at_once) {
      client.send("behind it");
      run_until([&] { return server.messages.size() == 2; });
      step();
    }
    complete(server, transfer(Opcode::read, sink, lent->remote_key(), address_of(source)));
    run_until([&] { return client.batches == batches + (at_once ? 1 : 2); });
    EXPECT_TRUE(sink == source) << size;
    return traffic.reads > 0;
  }

 private:
  unsigned seed_ = 0;
};

TEST_F(EarlyResponses, AReadThatIsPostedAtOnceNeedsNoRoundTrip) {
  const auto [client, server] = connect();
  for (const std::size_t size : {1, 500, 64'704, 65'536, 300'000, 1 << 20})
    EXPECT_FALSE(needs_round_trip(client, server, size, true)) << size;
}

TEST_F(EarlyResponses, ALateReadIsAnsweredAsUsualAndStopsOffersForAWhile) {
  for (const std::size_t size : {500, 1 << 20}) {
    const auto [client, server] = connect();
    EXPECT_TRUE(needs_round_trip(client, server, size, false));
    int without_offer = 0;
    while (without_offer < 100 && needs_round_trip(client, server, 500, true)) ++without_offer;
    EXPECT_EQ(without_offer, 64);
  }
}

TEST_F(EarlyResponses, ADeviceIsOfferedNothing) {
  peer_autonomous = true;
  const auto [client, server] = connect();
  EXPECT_TRUE(needs_round_trip(client, server, 500, true));
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
