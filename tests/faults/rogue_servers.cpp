// A client against a server that keeps its keys, or lies.

#include <cstring>
#include <random>

#include "faults/rogue.hpp"
#include "local/socket.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

using fabric::Opcode;
using wire::MessageType;

constexpr std::size_t lent_size = 8_KiB;

class RogueServer : public Scene {
 protected:
  /// A call's two keys, as the server got them.
  struct Lent {
    std::uint32_t id = 0;
    wire::Span input;
    wire::Span output;
  };

  Connection connect() {
    auto connecting = client().async_connect(rogue_address);
    rogue.welcome(*rogue.next_caller());
    rogue.run_until([&] { return connecting.done(); });
    return connecting.wait();
  }

  /// The next request of this type. Requests for credits get none.
  Heard expect(MessageType type) {
    for (;;) {
      Heard heard = rogue.hear().value();
      if (heard.header.type == type) return heard;
      rogue.send(encoded(heard.header, std::array<std::uint32_t, 1>{0}));
    }
  }

  Lent expect_call() {
    const Heard heard = expect(MessageType::call);
    const auto request = heard.as<wire::CallRequest>();
    if (request.input_spans.empty() || request.output_spans.empty()) throw std::runtime_error("the call lent no keys");
    return {heard.header.id, *request.input_spans.begin(), *request.output_spans.begin()};
  }

  void reply(const Lent& lent) { rogue.send(encoded({.type = MessageType::call, .id = lent.id}, wire::CallReply{})); }

  /// Shows that the keys are the real ones, so that their failing later means something.
  void use_in_time(const Lent& lent, const CallOptions& options) {
    ASSERT_TRUE(rogue.transfer(Opcode::read, lent.input));
    ASSERT_TRUE(has_pattern(rogue.memory().first(lent_size)));
    ASSERT_TRUE(rogue.transfer(Opcode::write, lent.output));
    ASSERT_TRUE(has_pattern(options.output));
  }

  void expect_useless(const Lent& lent, Opcode opcode, const CallOptions& options) {
    std::memset(rogue.memory().data(), 0, lent_size);
    EXPECT_FALSE(rogue.transfer(opcode, opcode == Opcode::read ? lent.input : lent.output));
    EXPECT_TRUE(is_zero(rogue.memory().first(lent_size)));
    EXPECT_TRUE(has_pattern(options.output));
  }

  CallOptions payloads(bool pinned) {
    const Bytes input = memory(lent_size, pinned);
    fill_pattern(input);
    return {.input = input, .output = memory(lent_size, pinned)};
  }

  /// Ends a call by `ending`, and tries each of its keys afterwards.
  void keep_keys(const std::function<void(Operation<Reply>&, const Lent&)>& ending, std::optional<Duration> timeout,
                 std::optional<Errc> outcome) {
    for (const Opcode opcode : {Opcode::read, Opcode::write}) {
      const Connection node = connect();
      CallOptions options = payloads(true);
      options.timeout = timeout;
      auto call = node.async_call("keep", {}, options);
      const Lent lent = expect_call();
      use_in_time(lent, options);
      ending(call, lent);
      rogue.run_until([&] { return call.done(); });
      const Result<Reply> result = call.result();
      EXPECT_EQ(result.ok() ? std::nullopt : std::optional(result.error().errc()), outcome);
      expect_useless(lent, opcode, options);
    }
  }

  /// Answers `call`, and puts a new one in its place.
  Lent call_again(const Connection& node, Operation<Reply>& call, const Lent& lent, const CallOptions& options) {
    reply(lent);
    rogue.run_until([&] { return call.done(); });
    call.wait();
    call = node.async_call("keep", {}, options);
    return expect_call();
  }

  /// Only a real device may lack them.
  bool lends_windows() {
    return GetParam() != Medium::device || used(client().status().devices, &DeviceStatus::windows) > 0;
  }

  void agree_to_cancel(const Lent& lent) {
    const Heard cancel = expect(MessageType::cancel);
    rogue.send(encoded({MessageType::call, static_cast<std::uint16_t>(Errc::cancelled), lent.id},
                       wire::Failure{.may_have_run = true, .message = "cancelled"}));
    rogue.send(encoded(cancel.header, ""));
  }

  Rogue rogue{carrier(), [this] { client().poll(); }};
  std::string rogue_address = rogue.listen(server_options.listen.at(0));
};

INSTANTIATE_TEST_SUITE_P(, RogueServer, testing::ValuesIn(media({Medium::tcp, Medium::rich_card})), medium_name);

TEST_P(RogueServer, OneThatStopsAfterItOffersItsMemoryIsLostAndNotElsewhere) {
  if (GetParam() != Medium::tcp) GTEST_SKIP() << "the local transport opens regions over tcp";
  client_options.transport = Transport::local;
  auto opening = connect().async_open("data");
  wire::OpenReply offer;
  offer.region_id = 1;
  offer.size = 64;
  offer.segments = {{.end = 64, .key = 1}};
  offer.local = {.state = wire::LocalOffer::State::offered, .socket = std::random_device()()};
  offer.host = local::host_identity();
  rogue.send(encoded(expect(MessageType::open).header, offer));
  rogue.run_until([&] { return opening.done(); });
  EXPECT_TRUE(fails(Errc::connection_lost, [&] { opening.wait(); }, {"the server has stopped"}));
}

TEST_P(RogueServer, AKeptKeyIsUselessAfterTheReply) {
  const auto ending = [&](Operation<Reply>&, const Lent& lent) { reply(lent); };
  keep_keys(ending, {}, {});
}

TEST_P(RogueServer, AKeptKeyIsUselessAfterTheReplyWithNoWindows) {
  client_options.limits.max_mw = 0;
  keep_keys([&](Operation<Reply>&, const Lent& lent) { reply(lent); }, {}, {});
}

TEST_P(RogueServer, AKeptKeyIsUselessAfterATimeout) {
  keep_keys([&](Operation<Reply>&, const Lent& lent) { agree_to_cancel(lent); }, 700ms, Errc::timed_out);
}

TEST_P(RogueServer, AKeptKeyIsUselessAfterACancel) {
  const auto ending = [&](Operation<Reply>& call, const Lent& lent) {
    call.cancel();
    agree_to_cancel(lent);
  };
  keep_keys(ending, {}, Errc::cancelled);
}

TEST_P(RogueServer, AKeptKeyIsUselessAfterACancelThatIsIgnored) {
  keep_keys([](Operation<Reply>& call, const Lent&) { call.cancel(); }, {}, Errc::cancelled);
}

TEST_P(RogueServer, AKeptKeyIsUselessWhileLaterCallsLendTheSameMemory) {
  for (const Opcode opcode : {Opcode::read, Opcode::write}) {
    const Connection node = connect();
    const CallOptions options = payloads(true);
    auto call = node.async_call("keep", {}, options);
    const Lent kept = expect_call();
    use_in_time(kept, options);
    if (!lends_windows()) GTEST_SKIP() << "this device has no windows, and may reissue a key at any time";
    Lent lent = kept;
    for (int calls = 1; calls < 255; ++calls) {
      lent = call_again(node, call, lent, options);
      for (const std::uint32_t key : {lent.input.key, lent.output.key}) {
        ASSERT_TRUE(key != kept.input.key && key != kept.output.key) << "a key came again after " << calls << " calls";
      }
    }
    expect_useless(kept, opcode, options);
  }
}

TEST_P(RogueServer, AKeyWhoseTagHasComeRoundReachesOnlyWhatIsLentNow) {
  for (const Opcode opcode : {Opcode::read, Opcode::write}) {
    const Connection node = connect();
    const CallOptions first = payloads(true);
    const CallOptions later = payloads(true);
    auto call = node.async_call("keep", {}, first);
    const Lent kept = expect_call();
    use_in_time(kept, first);
    if (!lends_windows()) GTEST_SKIP() << "this device has no windows, so its keys need never come round";
    Lent lent = call_again(node, call, kept, later);
    for (int calls = 1; lent.input.key != kept.input.key || lent.output.key != kept.output.key; ++calls) {
      ASSERT_LT(calls, 1024) << "the keys never came round, so this test shows nothing";
      lent = call_again(node, call, lent, later);
    }
    use_in_time(lent, later);
    expect_useless(kept, opcode, first);
    EXPECT_TRUE(has_pattern(later.output));
    EXPECT_TRUE(fails(Errc::connection_lost, [&] { call.wait(); }));
  }
}

TEST_P(RogueServer, AClientThatGotNoCreditsAsksAgainAndUsesThem) {
  const Connection server = connect();
  std::array calls{server.async_call("first"), server.async_call("second")};
  const Heard first = expect(MessageType::call);
  rogue.send(encoded(expect(MessageType::credits).header, std::array<std::uint32_t, 1>{0}));
  const Heard plea = rogue.hear().value();
  ASSERT_EQ(plea.header.type, MessageType::credits);
  rogue.send(encoded(plea.header, std::array<std::uint8_t, 4>{1}));
  const Heard second = rogue.hear().value();
  EXPECT_EQ(second.as<wire::CallRequest>().method, "second");
  for (const Heard& call : {first, second}) rogue.send(encoded(call.header, wire::CallReply()));
  rogue.run_until([&] { return calls[0].done() && calls[1].done(); });
  wait_all(calls);
}

TEST_P(RogueServer, AnInputCannotBeWrittenNorAnOutputRead) {
  for (const Opcode opcode : {Opcode::read, Opcode::write}) {
    const CallOptions options = payloads(true);
    fill_pattern(options.output);
    auto call = connect().async_call("keep", {}, options);
    const Lent lent = expect_call();
    expect_useless({lent.id, lent.output, lent.input}, opcode, options);
    EXPECT_TRUE(has_pattern(options.input));
  }
}

TEST_P(RogueServer, AReplyThatClaimsMoreThanTheSpaceIsRefused) {
  const Bytes space = memory(lent_size, false);
  for (const std::uint64_t claimed : {std::uint64_t{11}, std::uint64_t{lent_size + 1}, UINT64_MAX}) {
    const Bytes output = claimed == 11 ? Bytes(space.first(10)) : space;
    auto call = connect().async_call("lie", {}, {.output = output});
    const auto carried = pattern(claimed == 11 ? 11 : 0);
    rogue.send(encoded(expect(MessageType::call).header, wire::CallReply{{}, claimed, carried}));
    rogue.run_until([&] { return call.done(); });
    EXPECT_TRUE(fails({Errc::protocol, Errc::connection_lost}, [&] { call.wait(); }));
    EXPECT_TRUE(is_zero(space));
  }
}

TEST_P(RogueServer, GarbageForAnAnswerGivesAnErrorOfOneLine) {
  std::minstd_rand random(3);
  const std::string rude = "two\nlines \x1b[2J \xff";
  for (int round = 0; round < 18; ++round) {
    auto opening = connect().async_open("data");
    // An open may be tried again on a new connection.
    for (int tries = 0; !opening.done(); ++tries) {
      ASSERT_LT(tries, 2);
      if (tries > 0) rogue.welcome(*rogue.next_caller());
      wire::Header header = expect(MessageType::open).header;
      header.status = round % 3 == 0 ? 0 : static_cast<std::uint16_t>(1 + random() % 40);
      if (round % 9 == 0) header.id += 1000;
      rogue.send(round % 3 == 1 ? encoded(header, wire::Failure{.message = rude})
                                : encoded(header, pattern(random() % 100, random())));
      rogue.run_until([&] { return opening.done() || rogue.has_caller(); });
    }
    const std::string message = error_of([&] { opening.wait(); }).value().what();
    EXPECT_EQ(message.find_first_of("\n\x1b\xff"), std::string::npos) << message;
  }
}

TEST_P(RogueServer, AServerThatCannotProveTheTokenIsRefused) {
  client_options.token = "the real token";
  auto welcomed = client().async_connect(rogue_address);
  rogue.welcome(*rogue.next_caller());
  rogue.run_until([&] { return welcomed.done(); });
  EXPECT_TRUE(fails(Errc::unauthenticated, [&] { welcomed.wait(); }));

  // With a proof by another token, and then with a true one that was made for another client's nonce.
  for (const bool replayed : {false, true}) {
    auto challenged = client().async_connect(rogue_address);
    const auto caller = rogue.next_caller();
    wire::Hello hello = wire::Hello::decode(caller->data());
    if (replayed) hello.nonce[0] ^= std::byte{1};
    wire::Answer answer{.verdict = wire::Answer::Verdict::challenge, .server_id = 1, .value = 5};
    answer.proof = wire::Secret(replayed ? client_options.token : "a guess").prove(answer, hello);
    caller->reject(answer.encode());
    rogue.run_until([&] { return challenged.done(); });
    EXPECT_TRUE(fails(Errc::unauthenticated, [&] { challenged.wait(); }));
  }
}

TEST_P(RogueServer, AServerOfANewerWireVersionIsNamedAsSuch) {
  auto connecting = client().async_connect(rogue_address);
  std::string answer = wire::Answer().encode();
  answer[4] = 99;
  rogue.next_caller()->reject(answer);
  rogue.run_until([&] { return connecting.done(); });
  EXPECT_TRUE(fails(Errc::protocol, [&] { connecting.wait(); }, {"version", "99"}));
}

}  // namespace
}  // namespace longarm::test
