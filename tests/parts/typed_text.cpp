// Sizes, durations, addresses, tokens and log lines, as people type and read them.

#include <gtest/gtest.h>
#include <sys/mman.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm {
namespace {

TEST(Sizes, FollowCoreutilsInAnyCaseWithFractionsSpacesOrHex) {
  const std::vector<std::pair<const char*, std::uint64_t>> sizes{
      {"0", 0},      {"512b", 512},       {"1K", 1024},         {"1kib", 1024},
      {"1KB", 1000}, {"1.5 M", 1536_KiB}, {" 2GiB\r\n", 2_GiB}, {"2gb", 2'000'000'000},
      {"0X1f", 31},  {".5k", 512},        {"0.1K", 103},        {"18446744073709551615", UINT64_MAX}};
  for (const auto& [text, size] : sizes) EXPECT_EQ(parse_size(text), size) << text;
  for (const char* text :
       {"", "K", "-1", "1.2.3", "1,5M", "1e3", "0x", "0x1g", "16E", "18446744073709551616", "./2G"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
  EXPECT_EQ(format_size(1023) + ", " + format_size(1536_MiB) + ", " + format_size(100_KiB), "1023 B, 1.5 GiB, 100 KiB");
}

TEST(Durations, TakeAUnitOrAreSeconds) {
  const std::vector<std::pair<const char*, Duration>> durations{{"500ms", 500ms},  {"5S", 5s}, {"1.5", 1500ms},
                                                                {" 2 min ", 2min}, {"1h", 1h}, {"0.0001", 1ms}};
  for (const auto& [text, duration] : durations) EXPECT_EQ(parse_duration(text), duration) << text;
  for (const char* text : {"", "ms", "-1s", "5 parsecs", "9999999999999999999h"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(Addresses, AreAHostWithAnOptionalPort) {
  const std::vector<std::pair<const char*, const char*>> addresses{{"127.0.0.1", "127.0.0.1:7471"},
                                                                   {" 127.0.0.1:9\n", "127.0.0.1:9"},
                                                                   {"[::1]:9", "[::1]:9"},
                                                                   {"::1", "[::1]:7471"},
                                                                   {"[::ffff:127.0.0.1]", "127.0.0.1:7471"}};
  for (const auto& [text, address] : addresses) EXPECT_EQ(HostAndPort::parse(text).numeric()->to_string(), address);
  for (const char* text : {"", ":9", "a:", "a:65536", "a:-1", "a:b", "[::1", "[::1]9", "a b", "a/b", "a\x1b"}) {
    EXPECT_THROW(HostAndPort::parse(text), Error) << text;
  }
  EXPECT_EQ(Location::parse("LONGARM://node/a/b").region, "a/b");
  EXPECT_THROW(Location::parse("node/"), Error);
}

TEST(Text, ControlsAndBrokenUtf8AreEscapedAndTheRestIsKept) {
  EXPECT_EQ(printable("größe 尺寸"), "größe 尺寸");
  EXPECT_EQ(printable("a\nb\x1b[2J\xc2\x9b\xff"), R"(a\x0ab\x1b[2J\xc2\x9b\xff)");
  for (const char* text : {"\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xe5\xb0"}) EXPECT_FALSE(is_utf8(text));
}

std::string token_from(std::string_view contents) {
  const Descriptor file(check(memfd_create("token", MFD_CLOEXEC), "create a file"));
  check(write(file.get(), contents.data(), contents.size()), "write a file");
  return read_token_file("/proc/self/fd/" + std::to_string(file.get()));
}

TEST(TokenFiles, GiveTheSameTokenHoweverTheyWereSaved) {
  for (const char* saved : {"secret", "secret\n", "secret\r\n", "\xef\xbb\xbfsecret", "  secret \n\n"}) {
    EXPECT_EQ(token_from(saved), "secret");
  }
  for (const std::string& saved : {std::string("\n"), std::string("one\ntwo"), std::string(5000, 'x')}) {
    EXPECT_THROW(token_from(saved), Error);
  }
}

TEST(Messages, NameAFewOfManyWithoutVisitingTheRest) {
  const std::vector<std::string> names(100'000, "name");
  int visits = 0;
  const std::string text = name_some(names, [&](const std::string& name) {
    ++visits;
    return name;
  });
  EXPECT_LT(visits, 100);
  EXPECT_TRUE(text.ends_with(fmt::format("'name' and {} more", 100'000 - visits))) << text;
  EXPECT_EQ(name_some(std::vector<std::string>{"a", "b"}), "'a', 'b'");
  EXPECT_EQ(name_some(std::vector<std::string>()), "none");
}

TEST(Logs, OneKindOfEventCannotFloodTheSinkOrCrowdOutAnother) {
  std::vector<std::string> lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines.emplace_back(line); });
  for (int count = 0; count < 1000; ++count) log(LogLevel::warning, "flood {}", count);
  log(LogLevel::debug, "below the threshold");
  log(LogLevel::info, "from {}", "two\nlines");
  set_log_sink({});
  ASSERT_EQ(lines.size(), 21U);
  EXPECT_EQ(lines.back(), R"(from two\x0alines)");
}

}  // namespace
}  // namespace longarm
