#include "examples/key_value.hpp"

#include <atomic>

#include "fleet/fleet.hpp"

namespace longarm::stage {
namespace {

using KeyValue = Fleet;

/// Its first byte tells both its length and all its other bytes.
std::string value_number(unsigned number) {
  const unsigned letter = number % 26;
  return std::string(3000 + letter * 40, static_cast<char>('a' + letter));
}

TEST_F(KeyValue, KeysThatShareASlotStayApartAndAFullTableSaysSo) {
  const key_value::Store store(named("kv"), 4);
  key_value::Session session(store.address());
  EXPECT_EQ(session.get("a"), std::nullopt);
  for (const std::string key : {"a", "e", "i", "m"}) session.put(key, "old");
  session.put("e", "");
  EXPECT_EQ(session.get("e"), "");
  EXPECT_EQ(session.get("m"), "old");
  EXPECT_EQ(session.get("q"), std::nullopt);
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { session.put("q", "v"); }, {"full"}));
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { session.put("a", std::string(4080, 'v')); }, {"4080"}));
}

TEST_F(KeyValue, AGetIsNeverTornUnderConstantPuts) {
  const key_value::Store store(named("kv"), 4);
  key_value::Session(store.address()).put("key", value_number(0));
  std::atomic<bool> enough = false;
  auto putting = std::async(std::launch::async, [&] {
    const key_value::Session writer(store.address(), {.transport = Transport::tcp});
    for (unsigned number = 1; !enough; ++number) writer.put("key", value_number(number));
  });

  for (const Transport transport : {Transport::tcp, Transport::local}) {
    key_value::Session reader(store.address(), {.transport = transport});
    std::size_t changes = 0;
    std::string last;
    for (const TimePoint end = Clock::now() + 1s; (Clock::now() < end || changes < 100) && !HasFailure();) {
      const std::string value = reader.get("key").value();
      EXPECT_EQ(value, value_number(value.at(0) - 'a'));
      if (std::exchange(last, value) != value) ++changes;
    }
    RecordProperty("torn_reads_on_" + std::string(to_string(transport)), std::to_string(reader.torn_reads()));
  }
  enough = true;
  putting.get();
}

// Races are rare, so this one holds a slot in its torn state.
TEST_F(KeyValue, AGetWaitsOutASlotThatIsHalfWritten) {
  const Region table = Region::create(sizeof(key_value::Slot), Access::read);
  auto& slot = *reinterpret_cast<key_value::Slot*>(table.bytes().data());
  slot = {.key_size = 1, .value_size = 2, .text = {'k', 'n', 'n'}};
  slot.checksum = slot.sum();
  slot.text[2] = 'o';
  key_value::Session reader(serve({{"table", table}}).addresses()[0]);
  auto getting = std::async(std::launch::async, [&] { return reader.get("k"); });
  EXPECT_EQ(getting.wait_for(200ms), std::future_status::timeout);
  slot.text[2] = 'n';
  EXPECT_EQ(getting.get(), "nn");
}

}  // namespace
}  // namespace longarm::stage
