// The control messages and the handshake: their released bytes, and their parsers against any input.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "server/accept/authenticator.hpp"
#include "wire/messages.hpp"
#include "wire/reports.hpp"

namespace longarm::wire {
namespace {

using Verdict = Answer::Verdict;

template <class Message>
std::string encoded(const Message& message) {
  MessageSpace space;
  Writer out(space);
  message.encode(out);
  return std::string(ConstBytes(out.written()).text());
}

std::string hex(ConstBytes bytes) {
  std::string text;
  for (const std::byte byte : bytes) text += fmt::format("{:02x}", static_cast<unsigned>(byte));
  return text;
}

const CallRequest sample_call{.method = "m",
                              .args = "a",
                              .input_size = 2,
                              .output_space = 0x1000,
                              .inline_input = "in",
                              .input_spans{},
                              .output_spans = {{0x2000, 0x1000, 7}}};
const OpenReply sample_open{.region_id = 1,
                            .size = 0x20,
                            .address = 0x30,
                            .writable = true,
                            .digest = "d",
                            .local = {LocalOffer::State::offered, 4, 5, 6},
                            .segments = {{0x10, 7}, {0x20, 8}}};

TEST(Wire, TheBytesChangeOnlyWithTheVersion) {
  EXPECT_EQ(hex(encoded(Header{MessageType::call, 2, 3})), "0600020003000000");
  EXPECT_EQ(hex(encoded(sample_call)),
            "01006d010061020000000000000000100000000000000200696e0000010000200000000000000010000007000000");
  EXPECT_EQ(hex(encoded(sample_open)),
            "010000000000000020000000000000003000000000000000"
            "01000000000000000000"
            "0104000000000000000500000000000000060000000100640200"
            "100000000000000007000000200000000000000008000000000000000000000000");
  const Hello hello{.stage = Hello::Stage::proving,
                    .autonomous = true,
                    .read_depth = 128,
                    .served_depth = 16,
                    .predecessor = 9,
                    .challenge = 10};
  EXPECT_EQ(hex(hello.encode()),
            "4c41524d023809740900000000000000" + std::string(32, '0') + "0a00000000000000" + std::string(32, '0'));
  const Answer answer{
      .verdict = Verdict::full, .has_rdma = true, .server_id = 1, .service = 2, .connection_id = 3, .value = 4};
  EXPECT_EQ(hex(answer.encode()), "4c41524d02390202000100000000000000020000000000000003000000000000000400000000000000" +
                                      std::string(32, '0'));
}

/// A valid message with a few bytes changed, and perhaps its end cut off.
std::vector<char> damaged(const std::string& valid) {
  std::vector<char> bytes(valid.begin(), valid.end());
  for (int changes = *rc::gen::inRange(0, 4); changes > 0; --changes) {
    bytes[*rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, bytes.size()))] = *rc::gen::arbitrary<char>();
  }
  if (*rc::gen::arbitrary<bool>()) return bytes;
  return {bytes.begin(),
          bytes.begin() + *rc::gen::resize(100, rc::gen::inRange<int>(0, static_cast<int>(bytes.size())))};
}

/// `decode` asserts what must hold of a message that is accepted; any other must be refused as `protocol`.
void expect_sound(const std::string& valid, const std::function<void(ConstBytes)>& decode) {
  EXPECT_TRUE(rc::check([&] {
    const std::vector<char> bytes = damaged(valid);
    try {
      decode(bytes);
    } catch (const Error& error) {
      RC_ASSERT(error.errc() == Errc::protocol);
      RC_ASSERT(ConstBytes(bytes).text() != valid);
    }
  }));
}

TEST(Wire, AnAcceptedCallCoversExactlyTheSizesThatItClaims) {
  expect_sound(encoded(sample_call), [](ConstBytes bytes) {
    Reader in(bytes);
    const CallRequest call = CallRequest::decode(in);
    std::uint64_t input = call.inline_input.size();
    std::uint64_t output = 0;
    for (const Span& span : call.input_spans) input += span.length;
    for (const Span& span : call.output_spans) output += span.length;
    RC_ASSERT(input == call.input_size);
    RC_ASSERT(output == call.output_space || call.output_space <= max_inline_payload);
    RC_ASSERT(bytes.text().starts_with(encoded(call)));
  });
  expect_sound(encoded(CallReply{"result", 3, "out"}), [](ConstBytes bytes) {
    Reader in(bytes);
    const CallReply reply = CallReply::decode(in);
    RC_ASSERT(reply.inline_output.size() <= reply.output_size);
    RC_ASSERT(bytes.text().starts_with(encoded(reply)));
  });
}

TEST(Wire, AnAcceptedRegionHasSegmentsInOrderAndWithinItsSize) {
  expect_sound(encoded(sample_open), [](ConstBytes bytes) {
    Reader in(bytes);
    const OpenReply region = OpenReply::decode(in);
    std::uint64_t start = 0;
    for (const Segment& segment : region.segments) {
      RC_ASSERT(std::exchange(start, segment.end) < segment.end);
    }
    RC_ASSERT(start <= region.size);
    RC_ASSERT(region.size == 0 || !region.segments.empty());
  });
}

TEST(Wire, OtherMessagesAreRefusedOrReadWithinTheirBytes) {
  expect_sound(encoded(IdList{{1, 2, 3}}), [](ConstBytes bytes) {
    Reader in(bytes);
    RC_ASSERT(bytes.text().starts_with(encoded(IdList::decode(in))));
  });
  expect_sound(encoded(AtomicRequest{}), [](ConstBytes bytes) {
    Reader in(bytes);
    RC_ASSERT(bytes.text().starts_with(encoded(AtomicRequest::decode(in))));
  });
  expect_sound(encoded(OpenRequest{.name = "name"}), [](ConstBytes bytes) {
    Reader in(bytes);
    RC_ASSERT(OpenRequest::decode(in).name.size() < bytes.size());
  });
  expect_sound(Hello().encode(),
               [](ConstBytes bytes) { RC_ASSERT(std::has_single_bit(Hello::decode(bytes).read_depth)); });
  expect_sound(Answer().encode(),
               [](ConstBytes bytes) { RC_ASSERT(std::has_single_bit(Answer::decode(bytes).read_depth)); });
  ServerStatus status;
  status.regions.emplace_back();
  status.clients.emplace_back();
  status.held.push_back({{}, {"holder"}});
  expect_sound(encode_status(status),
               [](ConstBytes bytes) { RC_ASSERT(decode_status(bytes).regions.size() <= bytes.size() / 24); });
}

struct AuthenticatorTest : testing::Test {
  Verdict judge(const Hello& hello, Clock::duration later = {}) {
    authenticator.judge(policy, hello, answer, Clock::now() + later);
    return answer.verdict;
  }
  Hello proof_for_next_challenge(const Secret& token, std::uint64_t server_id) {
    EXPECT_EQ(judge({.stage = Hello::Stage::first, .proof = secret.hint({})}), Verdict::challenge);
    Hello hello{.stage = Hello::Stage::proving, .challenge = answer.value};
    hello.proof = token.prove(hello, server_id);
    return hello;
  }

  Secret secret{"token"};
  detail::Policy policy{"token", {}};
  detail::Authenticator authenticator{42};
  Answer answer;
};

TEST_F(AuthenticatorTest, AProofWorksOnceAndNeverAgainAfterItsChallengeIsForgotten) {
  const Hello hello = proof_for_next_challenge(secret, 42);
  EXPECT_EQ(judge(hello), Verdict::welcome);
  EXPECT_EQ(judge(hello), Verdict::bad_proof);
  EXPECT_EQ(judge(hello, 31s), Verdict::challenge);
}

TEST_F(AuthenticatorTest, AStrangerGetsNoProofToGuessTheTokenFrom) {
  EXPECT_EQ(authenticator.judge(policy, {.stage = Hello::Stage::first}, answer, Clock::now()).secret, nullptr);
  EXPECT_EQ(answer.verdict, Verdict::bad_proof);
}

TEST_F(AuthenticatorTest, AProofIsForOneTokenOneServerAndOneHello) {
  EXPECT_EQ(judge(proof_for_next_challenge(Secret("other"), 42)), Verdict::bad_proof);
  EXPECT_EQ(judge(proof_for_next_challenge(secret, 43)), Verdict::bad_proof);
  Hello altered = proof_for_next_challenge(secret, 42);
  altered.predecessor = 1;
  EXPECT_EQ(judge(altered), Verdict::bad_proof);
  EXPECT_EQ(judge({}), Verdict::needs_token);
}

}  // namespace
}  // namespace longarm::wire
