// The encoders and decoders, against frames that were worked out from the RFCs.

#include <gtest/gtest.h>

#include "fabric/tcp/mpa_frame.hpp"
#include "tcp/frames.hpp"

namespace longarm::fabric::tcp::test {
namespace {

Memory hex(std::string digits) {
  std::erase(digits, ' ');
  Memory bytes;
  for (std::size_t at = 0; at < digits.size(); at += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
  }
  return bytes;
}

Memory hex_request(const std::string& rest) { return hex("4d504120 49442052 65712046 72616d65" + rest); }
Memory hex_reply(const std::string& rest) { return hex("4d504120 49442052 65702046 72616d65" + rest); }

std::optional<MpaFrame> parse_request(const Memory& bytes) {
  MpaParser parser(MpaFrame::Kind::request);
  auto state = MpaParser::State::incomplete;
  for (std::size_t at = 0; at < bytes.size() && state == MpaParser::State::incomplete; ++at) {
    state = parser.feed({&bytes[at], 1});
  }
  EXPECT_NE(state, MpaParser::State::incomplete);
  return state == MpaParser::State::complete ? std::optional(parser.mpa_frame()) : std::nullopt;
}

Memory answer(const std::string& request, std::uint32_t served, std::uint32_t issued) {
  return encode(reply_to(parse_request(hex_request(request)).value(), served, issued, {}));
}

TEST(Codec, TheCrcIsCastagnoliWithItsLowByteFirst) {
  EXPECT_EQ(with_crc(hex("313233343536373839 00000000")), hex("313233343536373839 839206e3"));
}

TEST(Codec, EachKindOfFrameHasItsStandardForm) {
  EXPECT_EQ(with_crc(send_frame(1, "hi")), hex("00144143 00000000 00000000 00000001 00000000 68690000 0b3ab392"));
  EXPECT_EQ(with_crc(invalidating_frame(2, "hi", 0x4e)),
            hex("00144144 0000004e 00000000 00000002 00000000 68690000 8fcf1627"));
  EXPECT_EQ(with_crc(write_frame(0x4d, 0x1000, "hello")),
            hex("0013c140 0000004d 00000000 00001000 68656c6c 6f000000 b5534f76"));
  EXPECT_EQ(with_crc(write_frame(placeholder_key, 0, {})), hex("000ec140 00000001 00000000 00000000 ebd34c5f"));
  EXPECT_EQ(with_crc(read_frame(1, {0x1000, 0x2000, 0x4d, 0x4e, 2})),
            hex("002e4141 00000000 00000001 00000001 00000000 0000004d 00000000 00001000"
                "00000002 0000004e 00000000 00002000 e9a045c1"));
  EXPECT_EQ(with_crc(tagged_frame(Message::read_response, 0x4d, 0x1000, "hi", true)),
            hex("0010c142 0000004d 00000000 00001000 68690000 25a4c2f4"));
}

TEST(Codec, ATerminateEchoesTheHeaderAtFault) {
  const Termination termination{.fault = Fault::sink_key, .header = hex("0013c140 0000004d 00000000 00001000")};
  EXPECT_EQ(encode_terminate(termination, true),
            hex("00264147 00000000 00000002 00000001 00000000 1100c000 0013c140 0000004d 00000000 00001000 2237d759"));
}

TEST(Codec, ATerminateIsUnderstoodInTheStandardFormAndInSoftIwarps) {
  const auto cause = [](const std::string& word) {
    return decode_terminate(Header(hex("00264147 00000000 00000002 00000001 00000000" + word).data()));
  };
  EXPECT_EQ(cause("1202c000"), Fault::no_receive);
  EXPECT_EQ(cause("21020300"), Fault::no_receive);
  EXPECT_EQ(cause("20070700"), Fault::too_many_reads);
  EXPECT_EQ(cause("20020000"), Fault::crc);
}

TEST(Codec, ARequestHasItsStandardForm) {
  EXPECT_EQ(encode({.crc = true, .reads_served = 3, .reads_issued = 5}), hex_request("50020004 00030005"));
}

TEST(Codec, AReplyMirrorsTheFormOfItsRequest) {
  EXPECT_EQ(answer("50020004 00030005", 5, 8), hex_reply("50020004 00050003"));
  EXPECT_EQ(answer("40010002 abcd", 5, 8), hex_reply("40010000"));
  EXPECT_EQ(answer("10020004 3fff0005", 5, 8), hex_reply("10020004 00053fff"));
}

TEST(Codec, AReplyPicksOneOfTheOfferedWaysToSayReady) {
  EXPECT_EQ(answer("50020004 c003c005", 5, 3), hex_reply("50020004 80058003"));
  EXPECT_EQ(answer("50020004 c0034005", 5, 3), hex_reply("50020004 80054003"));
  EXPECT_EQ(answer("50020004 c0030005", 5, 3), hex_reply("50020004 c0050003"));
  EXPECT_EQ(answer("50020004 4003c005", 5, 3), hex_reply("50020004 00050003"));
}

TEST(Codec, PrivateDataFollowsTheDepths) {
  EXPECT_EQ(parse_request(hex_request("10020006 00010001 abcd"))->data, hex("abcd"));
  EXPECT_EQ(parse_request(hex_request("10010002 abcd"))->data, hex("abcd"));
}

TEST(Codec, ABadSignatureRevisionOrLengthIsInvalid) {
  EXPECT_FALSE(parse_request(hex("47")));
  EXPECT_FALSE(parse_request(hex_reply("00010000")));
  EXPECT_FALSE(parse_request(hex_request("00030000")));
  EXPECT_FALSE(parse_request(hex_request("00010201")));
  EXPECT_FALSE(parse_request(hex_request("10020003")));
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
