// A server against clients that break the rules. A well-behaved client must not notice.

#include <random>

#include "faults/rogue.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

using Verdict = wire::Answer::Verdict;

class RogueClient : public Scene {
 protected:
  void TearDown() override {
    EXPECT_EQ(connection().call("echo", "unharmed").result, "unharmed");
    EXPECT_TRUE(eventually([&] { return server().status().call_input.used == 0; }));
  }

  /// Whether the server refuses a request, by an error or by hanging up.
  bool refuses(ConstBytes message) {
    rogue.send(message);
    const std::optional<Heard> reply = rogue.hear();
    return !reply || reply->header.status != 0;
  }

  wire::Hello first_request() {
    wire::Hello hello{.stage = wire::Hello::Stage::first, .read_depth = 16, .served_depth = 16};
    fill_pattern(hello.nonce, ++nonces_);
    hello.proof = wire::Secret(server_options.token).hint(hello.nonce);
    return hello;
  }

  /// Fetches a challenge, and answers it with `token`.
  wire::Hello proof_by(std::string_view token) {
    wire::Hello hello = first_request();
    const wire::Answer challenge = rogue.knock(address(), hello).value();
    EXPECT_EQ(challenge.verdict, Verdict::challenge);
    hello.stage = wire::Hello::Stage::proving;
    hello.challenge = challenge.value;
    hello.proof = wire::Secret(token).prove(hello, challenge.server_id);
    return hello;
  }

  Rogue rogue{carrier()};

 private:
  std::uint64_t nonces_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, RogueClient, testing::ValuesIn(media({Medium::tcp})), medium_name);

TEST_P(RogueClient, AWrongMissingOrReplayedProofGetsNoQueuePair) {
  server_options.token = client_options.token = "the real token";
  const auto verdict = [&](const wire::Hello& hello) { return rogue.knock(address(), hello).value().verdict; };
  EXPECT_EQ(verdict({}), Verdict::needs_token);
  EXPECT_NE(verdict(proof_by("a guess")), Verdict::welcome);
  wire::Hello altered = proof_by(server_options.token);
  altered.predecessor = 7;
  EXPECT_NE(verdict(altered), Verdict::welcome);
  wire::Hello unasked = proof_by(server_options.token);
  unasked.challenge += 12345;
  unasked.proof = wire::Secret(server_options.token).prove(unasked, server().status().id);
  EXPECT_NE(verdict(unasked), Verdict::welcome);
  EXPECT_EQ(server().status().counters.connections_accepted, 0U);
  EXPECT_EQ(used(server().status().devices, &DeviceStatus::queue_pairs), 0U);

  const wire::Hello genuine = proof_by(server_options.token);
  EXPECT_EQ(verdict(genuine), Verdict::welcome);
  EXPECT_TRUE(eventually([&] { return server().status().counters.connections_accepted > 0; }));
  EXPECT_NE(verdict(genuine), Verdict::welcome);
  EXPECT_NE(verdict(genuine), Verdict::welcome);
  EXPECT_EQ(server().status().counters.connections_accepted, 1U);

  const wire::Hello unused = proof_by(server_options.token);
  restart_server();
  EXPECT_NE(verdict(unused), Verdict::welcome);
  EXPECT_EQ(server().status().counters.connections_accepted, 0U);
}

TEST_P(RogueClient, AFloodOfFirstRequestsSpoilsNobodysProof) {
  server_options.token = client_options.token = "the real token";
  const wire::Hello earlier = proof_by(server_options.token);
  for (int i = 0; i < (GetParam() == Medium::device ? 40 : 500); ++i) rogue.knock(address(), first_request());
  EXPECT_EQ(used(server().status().devices, &DeviceStatus::queue_pairs), 0U);
  EXPECT_EQ(rogue.knock(address(), earlier).value().verdict, Verdict::welcome);
}

TEST_P(RogueClient, AHelloThatMakesNoSenseIsRefused) {
  std::string newer = wire::Hello().encode();
  newer[4] = 99;
  const std::string cut = wire::Hello().encode().substr(0, 6).replace(5, 1, 1, '\x06');
  for (const std::string& hello : {std::string(), std::string("GET / HTTP/1.1"), newer, cut}) {
    EXPECT_EQ(rogue.knock(address(), hello).value().verdict, Verdict::wrong_version);
  }
  EXPECT_EQ(server().status().counters.connections_accepted, 0U);
}

TEST_P(RogueClient, GarbageMessagesGetAnErrorOrADisconnect) {
  const Region region = publish_pattern("data", 4096, Access::read_write);
  connection();
  std::minstd_rand random(5);
  rogue.knock(address());
  for (std::uint32_t round = 0; round < (GetParam() == Medium::device ? 16U : 160U); ++round) {
    if (rogue.closed()) rogue.knock(address());
    const wire::Header header{.type = static_cast<wire::MessageType>(round % 8), .id = round + 1};
    std::string message = encoded(header, pattern(random() % 2040, random()));
    if (round % 5 == 0) message.resize(random() % 12);
    rogue.send(message);
    const std::optional<Heard> reply = rogue.hear();
    EXPECT_TRUE(!reply || reply->header.status != 0 || header.type == wire::MessageType::credits ||
                header.type == wire::MessageType::close || header.type == wire::MessageType::cancel);
  }
  EXPECT_TRUE(has_pattern(region.bytes()));
  EXPECT_GT(server().status().counters.clients_dropped, 0U);
  EXPECT_TRUE(connection().info().connected);
}

TEST_P(RogueClient, TheServerChecksAtomicsItself) {
  const Region constants = publish_pattern("constants", 64);
  const Region counters = publish_zeros("counters", 20);
  const auto refused = [&](const char* name, std::uint64_t offset, std::uint64_t wrong_id = 0) {
    const wire::AtomicRequest request{
        .region_id = rogue.open(address(), name).region_id + wrong_id, .offset = offset, .operand = 1};
    return refuses(encoded({.type = wire::MessageType::atomic, .id = 2}, request));
  };
  EXPECT_TRUE(refused("constants", 0));
  EXPECT_TRUE(refused("counters", 0, 1));
  for (const std::uint64_t offset : {std::uint64_t{4}, std::uint64_t{16}, 1_GiB, UINT64_MAX - 7}) {
    EXPECT_TRUE(refused("counters", offset)) << offset;
  }
  EXPECT_TRUE(has_pattern(constants.bytes()));
  EXPECT_TRUE(is_zero(counters.bytes()));
  EXPECT_FALSE(refused("counters", 8));
}

TEST_P(RogueClient, ARegionsKeyGivesNoMoreThanItsRightsItsRangeAndItsLife) {
  const Bytes own = memory(8192, false);
  fill_pattern(own);
  server().publish("half", Region::wrap(own.first(4000), Access::read));
  const auto whole = [&](std::uint32_t extra) {
    const wire::OpenReply reply = rogue.open(address(), "half");
    return wire::Span{reply.address, 4000 + extra, reply.segments.at(0).key};
  };
  EXPECT_FALSE(rogue.transfer(fabric::Opcode::write, whole(0)));
  EXPECT_FALSE(rogue.transfer(fabric::Opcode::read, whole(1)));
  EXPECT_TRUE(has_pattern(own));
  const wire::Span kept = whole(0);
  EXPECT_TRUE(rogue.transfer(fabric::Opcode::read, kept));
  server().revoke("half");
  rogue.knock(address());
  EXPECT_FALSE(rogue.transfer(fabric::Opcode::read, kept));
}

TEST_P(RogueClient, OneThatIgnoresItsCreditsIsDropped) {
  server_options.threads = 1;
  connection();
  rogue.knock(address());
  for (std::uint32_t id = 1; id <= 1000; ++id) {
    wire::CallRequest request;
    request.method = "park";
    rogue.send(encoded({.type = wire::MessageType::call, .id = id}, request));
  }
  rogue.run_until([&] { return rogue.closed(); });
  EXPECT_LE(parked.size(), wire::initial_credits);
  EXPECT_TRUE(connection().info().connected);
  connection().call("echo");
  EXPECT_EQ(server().status().counters.connections_accepted, 2U);
}

TEST_P(RogueClient, ThoseThatTakeAllTheCreditsLeaveEnoughForEveryClient) {
  server_options.threads = 1;
  server_options.max_clients = 4;
  std::deque<Rogue> greedy;
  while (greedy.size() < 3) {
    greedy.emplace_back(carrier()).knock(address());
    for (std::uint32_t id = 1; id < 4; ++id) {
      greedy.back().send(encoded({.type = wire::MessageType::credits, .id = id}, std::array{UINT32_MAX}));
      EXPECT_LT(greedy.back().hear().value().as<wire::Credits>().count, wire::max_credits);
    }
  }
  std::array calls{connection().async_call("echo"), connection().async_call("echo"), connection().async_call("echo")};
  wait_all(calls);
}

TEST_P(RogueClient, ACallPastTheLargestPayloadIsRefusedBeforeAnyIsRead) {
  wire::CallRequest request;
  request.method = "echo";
  while (request.input_spans.size() < wire::max_spans) request.input_spans.push_back({4096, UINT32_MAX, 1});
  request.input_size = wire::max_spans * std::uint64_t{UINT32_MAX};
  rogue.knock(address());
  rogue.send(encoded({.type = wire::MessageType::call, .id = 1}, request));
  EXPECT_EQ(rogue.hear().value().header.status, static_cast<std::uint16_t>(Errc::too_large));
}

TEST_P(RogueClient, OneThatStallsItsPayloadIsDroppedWhenOthersNeedTheMemory) {
  if (GetParam() == Medium::device) GTEST_SKIP() << "a device answers the server's READ whatever its program does";
  server_options.threads = 1;
  server_options.total_quota = 1_MiB;
  server_options.payload_timeout = 200ms;
  wire::CallRequest request;
  request.method = "echo";
  request.input_spans = {{4096, 1_MiB, 1}};
  request.input_size = 1_MiB;
  rogue.knock(address());
  rogue.send(encoded({.type = wire::MessageType::call, .id = 1}, request));
  rogue.poll_until([&] { return server().status().call_input.used == 1_MiB; });
  connection().call("echo", {}, {.input = memory(64_KiB, true), .output = memory(64_KiB, true)});
  EXPECT_EQ(server().status().counters.clients_dropped, 1U);
}

}  // namespace
}  // namespace longarm::test
