#include "registry/contract.hpp"

namespace longarm::stage {
namespace {

std::string logged_by_announcing(const std::string& location, const std::string& address) {
  std::string lines;
  set_log_sink([&](LogLevel, std::string_view line) { lines += line; });
  announce(registry::open(location), {"loopback-warning", 1, {address}});
  set_log_sink({});
  return lines;
}

TEST(LoopbackEntries, GetAWarningInARegistryThatHostsMayShare) {
  const Scratch folder;
  EXPECT_TRUE(mentions(logged_by_announcing(folder / "names", "127.0.1.1:7471"), "loopback address 127.0.1.1:7471"));
  EXPECT_EQ(logged_by_announcing(folder / "names", "192.0.2.1:7471"), "");
}

}  // namespace
}  // namespace longarm::stage
