// A store on one server, on every transport.

#include <future>

#include "store/calls.hpp"
#include "store/values.hpp"
#include "support/relay.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

class Stores : public Scene {
 protected:
  Store open(std::uint64_t capacity = 16_MiB, const StoreHostOptions& hosting = {}) {
    host.emplace(server(), "kv", capacity, hosting);
    return another();
  }
  Store another(const StoreOptions& options = {}) { return {client(), address() + "/kv", options}; }

  /// Puts and gets the pattern, through memory of the scene's kind.
  void round_trip(const Store& writer, const Store& reader, std::size_t size, bool pinned) {
    const Bytes value = memory(size, pinned);
    const Bytes into = memory(size + 9, pinned);
    for (const std::uint64_t position : {1, 2}) {
      fill_pattern(value, position);
      writer.put("key", value);
      for (const Store* store : {&reader, &reader, &writer}) {
        clear(into);
        ASSERT_EQ(store->get("key", into), size);
        ASSERT_TRUE(has_pattern(into.first(size), position)) << size;
      }
    }
  }

  std::optional<StoreHost> host;
};
INSTANTIATE_TEST_SUITE_P(, Stores, testing::ValuesIn(media()), medium_name);

std::vector<std::string> numbered_keys(std::size_t count) {
  std::vector<std::string> keys;
  while (keys.size() < count) keys.push_back("key" + std::to_string(keys.size()));
  return keys;
}

TEST_P(Stores, AGetSeesTheLastPutOfAnySize) {
  const Store writer = open();
  const Store reader = another();
  bool pinned = false;
  for (const std::size_t size : std::vector<std::size_t>{0, 1, 64, 5000, 300'001, 4_MiB + 1, 7}) {
    if (GetParam() != Medium::poor_card || size < 1_MiB) round_trip(writer, reader, size, pinned = !pinned);
  }
  EXPECT_EQ(reader.servers().at(0).transport, is_local() ? Transport::local : carrier());
}

TEST_P(Stores, AGetLeavesNoByteOfAnotherValueInTheBuffer) {
  const Store writer = open(1_MiB, {});
  const Store reader = another();
  const Bytes into = memory(100_KiB, false);
  for (const bool is_replaced : {false, true}) {
    writer.put("key", pattern(100_KiB));
    ASSERT_TRUE(reader.get("key", into));  // Now it remembers the place, which others then take.
    writer.erase("key");
    for (const std::string& key : numbered_keys(30)) writer.put(key, pattern(100_KiB));
    if (is_replaced) writer.put("key", pattern(8));
    clear(into);
    EXPECT_EQ(reader.get("key", into).value_or(0), is_replaced ? 8U : 0U);
    EXPECT_TRUE(is_zero(into.subspan(is_replaced ? 8 : 0)));
  }
}

TEST_P(Stores, AnEmptyValueIsNoMissAndKeysAreAnyBytes) {
  const Store store = open();
  const std::string odd("\0\xff\n", 3);
  const std::string longest(max_key_size, 'k');
  store.put(odd, "");
  store.put(longest, "long");
  EXPECT_EQ(store.get(odd), "");
  EXPECT_EQ(store.get(odd, Bytes()), 0U);
  EXPECT_EQ(store.get(longest), "long");
  EXPECT_EQ(store.get(odd.substr(0, 2)), std::nullopt);
  EXPECT_EQ(store.get(longest.substr(1), Bytes()), std::nullopt);
}

TEST_P(Stores, AnErasedKeyIsAMissForThoseWhoHaveSeenIt) {
  const Store store = open();
  const Store other = another();
  store.put("key", "value");
  EXPECT_EQ(other.get("key"), "value");
  EXPECT_TRUE(store.erase("key"));
  EXPECT_FALSE(store.erase("key"));
  EXPECT_EQ(other.get("key"), std::nullopt);
  store.put("another", "value");
  EXPECT_EQ(other.get("key"), std::nullopt);
}

TEST_P(Stores, ManyKeysAtOnce) {
  const Store store = open();
  const std::vector<std::string> keys = numbered_keys(1500);
  std::vector<KeyValue> items{{keys[0], "replaced below"}};
  for (const std::string& key : keys) {
    if (key != "key700") items.push_back({key, key});
  }
  store.put_many(items);

  const Store other = another();
  const auto values = other.get_many(keys);
  const std::vector<bool> stored = other.contains_many(keys);
  const auto sizes = other.size_many(keys);
  for (std::size_t index = 0; index < keys.size(); ++index) {
    ASSERT_EQ(values.at(index), index == 700 ? std::nullopt : std::optional(keys[index]));
    ASSERT_EQ(stored.at(index), index != 700);
    ASSERT_EQ(sizes.at(index), index == 700 ? std::nullopt : Store::Size(keys[index].size()));
  }
  EXPECT_EQ(other.longest_prefix(keys), 700U);
  EXPECT_EQ(other.longest_prefix(std::span(keys).subspan(700)), 0U);
  EXPECT_EQ(other.longest_prefix(std::span(keys).subspan(701)), 799U);
  EXPECT_EQ(other.longest_prefix({}), 0U);
  store.put_many({});

  const Bytes into = memory(24, false);
  const std::array<KeyBuffer, 3> wanted{
      {{"key1", into.first(8)}, {"key700", into.subspan(8, 8)}, {"key1499", into.last(8)}}};
  EXPECT_EQ(other.get_many(wanted), (std::vector<Store::Size>{4, std::nullopt, 7}));
  EXPECT_EQ(ConstBytes(on_host(into.subspan(16, 7))).text(), "key1499");
}

TEST_P(Stores, ABufferThatIsTooSmallIsToldTheSize) {
  const Store store = open();
  store.put("key", pattern(1000));
  const Bytes into = memory(999, false);
  for (const Store& each : {store, another()}) {
    const std::optional<Error> error = error_of([&] { static_cast<void>(each.get("key", into)); });
    ASSERT_TRUE(error);
    EXPECT_EQ(error->errc(), Errc::output_too_small);
    EXPECT_EQ(error->needed(), 1000U);
  }
  another().put("key", pattern(10));  // What the first remembers is too large, and wrong.
  EXPECT_EQ(store.get("key", into), 10U);
}

TEST_P(Stores, WhatIsPastALimitIsRefusedWithNothingSent) {
  const Store store = open(1_MiB);
  const std::string long_key(max_key_size + 1, 'k');
  const ConstBytes never_read(&long_key, max_value_size + 1);
  const std::vector<KeyValue> one_is_bad{{"good", "value"}, {"bad", never_read}};
  EXPECT_TRUE(fails(Errc::too_large, [&] { store.put(long_key, "value"); }, {"251", "250"}));
  EXPECT_TRUE(fails(Errc::too_large, [&] { static_cast<void>(store.get(long_key, Bytes())); }));
  EXPECT_TRUE(fails(Errc::too_large, [&] { store.erase(long_key); }));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { store.put("", "value"); }, {"empty"}));
  EXPECT_TRUE(fails(Errc::too_large, [&] { store.put_many(one_is_bad); }, {"'bad'", "256 MiB"}));
  EXPECT_TRUE(fails(Errc::too_large, [&] { store.put("key", never_read.first(1_MiB + 1)); }, {"capacity"}));
  EXPECT_EQ(server().status().counters.calls, 0U);
}

TEST_P(Stores, AValueMayFillTheStoreAndPutsWaitForEachOther) {
  const Store store = open(256_KiB);
  store.put("small", "value");
  const std::vector<std::byte> value = pattern(256_KiB);
  std::vector<Operation<void>> puts;
  for (const std::string& key : numbered_keys(6)) puts.push_back(store.async_put(key, value));
  wait_all(puts);
  const auto values = store.get_many(numbered_keys(6));
  EXPECT_EQ(std::ranges::count(values, std::optional(std::string(ConstBytes(value).text()))), 1);
  EXPECT_EQ(std::ranges::count(values, std::optional<std::string>()), 5);
  EXPECT_EQ(host->status().evictions, 6U);
}

TEST_P(Stores, WhatWasUsedLeastRecentlyGoesFirst) {
  const Store store = open(64_KiB, {.max_keys = 3});
  for (const char* key : {"a", "b", "c"}) store.put(key, "value");
  const Store reader = another();
  EXPECT_EQ(reader.get("a"), "value");
  EXPECT_EQ(reader.get("a"), "value");
  reader.close();
  store.put("d", "value");
  EXPECT_EQ(store.contains_many(std::vector<std::string>{"a", "b", "c", "d"}), (std::vector{true, false, true, true}));

  const std::vector<StoreStatus> seen = stores(connection());
  ASSERT_EQ(seen.size(), 1U);
  for (const StoreStatus& status : {seen[0], host->status()}) {
    EXPECT_EQ(status.name, "kv");
    EXPECT_EQ((std::array{status.capacity, status.used, status.keys, status.max_keys}),
              (std::array<std::uint64_t, 4>{64_KiB, 15, 3, 3}));
    EXPECT_EQ((std::array{status.puts, status.evictions, status.hits}), (std::array<std::uint64_t, 3>{4, 1, 2}));
  }
}

TEST_P(Stores, ClientsCanOnlyReadItAndOddCallsChangeNothing) {
  const Store store = open(64_KiB);
  store.put("key", "value");
  EXPECT_TRUE(fails(Errc::access_denied, [&] { connection().open("kv/.store").write(0, "x"); }));
  const std::string no_such_slot = store::CallArgs::encode("", store::no_epoch, {1, 1, {UINT32_MAX}});
  connection().call("store.hits:kv", no_such_slot);
  for (const std::string& args : {std::string(), std::string("\x09key"), std::string(300, '\xff'), no_such_slot}) {
    EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("store.put:kv", args, {.input = "other"}); }));
  }
  const std::string put_key = store::CallArgs::encode("key", store::no_epoch, {});
  const std::vector<std::byte> too_much = pattern(64_KiB + 1);
  EXPECT_TRUE(fails(Errc::handler_failed, [&] { connection().call("store.put:kv", put_key, {.input = too_much}); }));
  EXPECT_EQ(store.get("key"), "value");
}

TEST_P(Stores, OpeningSaysWhatIsWrong) {
  EXPECT_TRUE(fails(Errc::not_found, [&] { another(); }, {"no store 'kv'", "--store"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { Store(client(), address()); }, {"ADDRESS/STORE"}));
  const Region other = Region::create(4096, Access::read);
  server().publish("kv/.store", other);
  EXPECT_TRUE(fails(Errc::protocol, [&] { another(); }, {"not a store"}));
  EXPECT_TRUE(stores(connection()).empty());
  std::memcpy(other.bytes().data(), "la.store\3", 9);
  EXPECT_TRUE(fails(Errc::not_supported, [&] { another(); }, {"layout 3", "upgrade"}));
  std::memset(other.bytes().data() + 8, 0xff, 200);
  std::memcpy(other.bytes().data() + 8, "\2\0\0\0\0\0\0", 8);
  EXPECT_TRUE(fails(Errc::protocol, [&] { another(); }, {"doesn't fit"}));

  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { StoreHost(server(), "kv", 1_MiB); }, {"already"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { StoreHost(server(), "tiny", 10); }, {"64 KiB"}));
  EXPECT_TRUE(fails(Errc::invalid_argument, [&] { StoreHost(server(), std::string(241, 'n'), 1_MiB); }, {"240"}));
  EXPECT_TRUE(fails(Errc::host_limit, [&] { StoreHost(server(), "huge", 2048_GiB); }));
}

TEST_P(Stores, ARestartedServerIsEmptyAndUsedAtOnce) {
  const Store store = open();
  store.put("key", "old");
  restart_server();
  host.emplace(server(), "kv", 1_MiB);
  EXPECT_EQ(store.get("key"), std::nullopt);
  store.put("key", "new");
  EXPECT_EQ(store.get("key"), "new");
}

// The gets and the puts have a key each, since a sanitizer would take a get beside a put for a race.
TEST_P(Stores, OperationsCanBeCancelledDroppedAndClosed) {
  const Store store = open();
  const std::vector<std::byte> value = pattern(200'000);
  store.put("key", value);
  store.put("other", value);
  for (int round = 0; round < 20; ++round) {
    std::vector<std::byte> into(value.size());  // The sanitizers see a use of it after this round.
    Operation<Store::Size> get = store.async_get("key", into);
    Operation<void> put = store.async_put("other", value);
    for (int polls = round % 5; polls > 0; --polls) client().poll();
    if (round % 2 == 0) continue;
    get.cancel();
    const Result<Store::Size> result = get.result();
    EXPECT_TRUE(result.ok() || result.error().errc() == Errc::cancelled);
  }
  EXPECT_EQ(store.get("key"), ConstBytes(value).text());
  EXPECT_EQ(store.get("other"), ConstBytes(value).text());  // A dropped put leaves its key whole.
  Operation<void> put = store.async_put("key", value);
  store.close();
  const Result<void> result = put.result();
  EXPECT_TRUE(result.ok() || result.error().errc() == Errc::cancelled);
  EXPECT_TRUE(fails(Errc::closed, [&] { static_cast<void>(store.get("key", Bytes())); }));
}

// With no two on one key, since a sanitizer would take a get beside a put for a race.
TEST_P(Stores, ThreadsShareOne) {
  client_options.shared = true;
  server_options.threads = 1;
  const Store store = open();
  const auto work = [&](const std::string& key) {
    for (std::uint64_t number = 0; number < 100; ++number) {
      const std::string value = marked_value(key, 8 + number * 50, number);
      store.put(key, value);
      if (store.get(key) != value) return false;
    }
    return true;
  };
  std::vector<std::future<bool>> threads;
  for (const std::string& key : numbered_keys(4)) threads.push_back(std::async(std::launch::async, work, key));
  for (std::future<bool>& thread : threads) EXPECT_TRUE(thread.get());
}

using StoresOnTcp = Stores;
INSTANTIATE_TEST_SUITE_P(, StoresOnTcp, testing::Values(Medium::tcp), medium_name);

TEST_P(StoresOnTcp, APutAndTheGetOfAnUnseenKeyEachTakeOneRoundTrip) {
  host.emplace(server(), "kv", 16_MiB);
  const std::string value(20'000, 'v');
  Relay relay(address());
  const Store store(client(), relay.address() + "/kv", {.remembered_keys = 0});
  const auto turns_of = [&](const auto& work) {
    std::size_t fewest = SIZE_MAX;  // A report of hits may go along with some.
    for (int attempt = 0; attempt < 5; ++attempt) {
      const std::size_t before = relay.turns().size();
      work();
      fewest = std::min(fewest, relay.turns().size() - before);
    }
    return fewest;
  };
  std::string into(30'000, '-');
  EXPECT_LE(turns_of([&] { store.put("key", value); }), 2U);
  EXPECT_LE(turns_of([&] { EXPECT_EQ(store.get("key", into), value.size()); }), 2U);
  EXPECT_EQ(into, value + std::string(10'000, '-'));
  EXPECT_EQ(turns_of([&] { EXPECT_EQ(store.get("key"), value); }), 4U) << "a string is expected to be shorter";
}

TEST_P(StoresOnTcp, AGetsCallCarriesOnlyASmallValue) {
  open().put("key", pattern(store::longest_asked_for + 1));
  std::vector<std::byte> space(1_MiB);
  const Reply reply = client().connect(address()).call(
      store::Names("kv").get, store::CallArgs::encode("key", store::no_epoch, {}), {.output = space});
  EXPECT_EQ(store::Answer::decode(reply.result).stored.entry.size(), store::longest_asked_for + 1);
  EXPECT_TRUE(reply.output.empty());
}

using StoresOnACard = Stores;
INSTANTIATE_TEST_SUITE_P(, StoresOnACard, testing::Values(Medium::rich_card), medium_name);

TEST_P(StoresOnACard, AGetTakesOneRoundTripForAKeyThatWasSeenAndTwoOtherwise) {
  const Store writer = open();
  const Store reader = another();
  writer.put("key", pattern(1000));
  const Bytes into = memory(1000, true);
  const auto round_trips = [&](const Store& store, std::string_view key) {
    strict->hold();
    Operation<Store::Size> get = store.async_get(key, into);
    int trips = 0;
    for (; !get.wait_for(20ms); ++trips) {
      strict->release();
      strict->hold();
    }
    strict->release();
    return trips;
  };
  EXPECT_EQ(round_trips(reader, "key"), 2);
  EXPECT_EQ(round_trips(reader, "key"), 1);
  EXPECT_EQ(round_trips(writer, "key"), 1);
  EXPECT_EQ(round_trips(reader, "absent"), 1);
  writer.put("key", pattern(1000, 5));
  EXPECT_EQ(round_trips(reader, "key"), 2);
  EXPECT_TRUE(has_pattern(into, 5));
}

TEST_P(StoresOnACard, ABrokenConnectionCostsNoMiss) {
  const Store store = open();
  store.put("key", "value");
  strict->cut();
  EXPECT_EQ(store.get("key"), "value");
  strict->cut();
  store.put("key", "other");
  EXPECT_EQ(store.get("key"), "other");
}

}  // namespace
}  // namespace longarm::test
