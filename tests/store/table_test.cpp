// The server's table by itself, and gets of one that changes in the middle of every READ.

#include "store/table.hpp"

#include <cmath>
#include <list>
#include <map>
#include <random>

#include "store/values.hpp"
#include "support/scene.hpp"

namespace longarm::test {
namespace {

using store::Entry;
using store::Layout;
using store::Table;

struct BareStore {
  BareStore(std::uint64_t capacity, std::optional<std::uint64_t> max_keys, std::uint64_t seed)
      : layout(Layout::plan(capacity, {.max_keys = max_keys})), random(seed) {
    std::ranges::generate(layout.secret, [&] { return static_cast<unsigned char>(random()); });
    table.emplace(layout, region.bytes());
  }

  std::size_t any_size(double least, double most) {
    return static_cast<std::size_t>(
        std::exp2(std::uniform_real_distribution(std::log2(least), std::log2(most))(random)));
  }
  [[nodiscard]] Bytes values(std::uint64_t start, std::uint64_t size) const {
    return region.bytes().subspan(layout.values_offset + start, size);
  }
  store::Located commit(const Table::Reservation& reservation, const std::string& key) {
    const store::Fingerprint fingerprint = layout.fingerprint(key);
    return table->commit(reservation, fingerprint,
                         store::checksum_of(fingerprint, values(reservation.start, reservation.size)), {key});
  }
  bool erase(const std::string& key) {
    const std::optional<store::Slot> slot = table->find(layout.fingerprint(key));
    if (slot) table->erase(*slot);
    return slot.has_value();
  }
  void put(const std::string& key, std::string_view value) {
    const Table::Reservation reservation = table->reserve(value.size()).value();
    std::ranges::copy(ConstBytes(value), values(reservation.start, reservation.size).begin());
    commit(reservation, key);
  }
  [[nodiscard]] std::span<const Entry> index() const {
    return {reinterpret_cast<const Entry*>(region.bytes().data() + Layout::index_offset), layout.slots()};
  }
  [[nodiscard]] const Entry* find(const std::string& key) const {
    const store::Fingerprint fingerprint = layout.fingerprint(key);
    for (const store::Slot first : layout.buckets_of(fingerprint)) {
      for (const Entry& entry : index().subspan(first, store::bucket_slots)) {
        if (entry.key == fingerprint) return &entry;
      }
    }
    return nullptr;
  }
  [[nodiscard]] const store::Totals& totals() const { return table->header().totals; }

  Layout layout;
  std::mt19937_64 random;
  Region region = Region::create(layout.values_offset + layout.capacity, Access::read);
  std::optional<Table> table;
};

TEST(Tables, UnderAnyOrderOfChangesEachKeyHasItsLastValueOrNone) {
  for (std::uint64_t seed = 1; seed <= 8; ++seed) {
    BareStore bare(64_KiB, seed % 2 == 0 ? 12 : 500, seed);
    std::map<std::string, std::string> last;
    std::vector<std::tuple<Table::Reservation, std::string, std::string>> arriving;
    for (std::uint64_t step = 0; step < 1500; ++step) {
      const std::string key = std::to_string(bare.random() % 60);
      const std::uint64_t choice = bare.random() % 10;
      if (choice < 4 && arriving.size() < 4) {
        const std::string value = marked_value(key, bare.any_size(8, step % 50 == 0 ? 64_KiB : 16_KiB), step);
        const std::optional<Table::Reservation> reservation = bare.table->reserve(value.size());
        ASSERT_TRUE(reservation || !arriving.empty());
        if (!reservation) continue;
        std::ranges::copy(ConstBytes(value), bare.values(reservation->start, reservation->size).begin());
        arriving.emplace_back(*reservation, key, value);
      } else if (choice < 9 && !arriving.empty()) {
        std::swap(arriving.back(), arriving[bare.random() % arriving.size()]);
        const auto& [reservation, its_key, value] = arriving.back();
        if (choice == 8) {
          bare.table->release(reservation);
        } else {
          bare.commit(reservation, its_key);
          last[its_key] = value;
          ASSERT_NE(bare.find(its_key), nullptr);
        }
        arriving.pop_back();
      } else {
        const bool stored = bare.find(key) != nullptr;
        ASSERT_EQ(bare.erase(key), stored);
        last.erase(key);
      }

      std::uint64_t keys = 0;
      std::uint64_t used = 0;
      for (const auto& [its_key, value] : last) {
        const Entry* const entry = bare.find(its_key);
        if (entry == nullptr) continue;
        ASSERT_TRUE(ConstBytes(bare.values(entry->start(), entry->size())).text() == value) << seed << " " << step;
        ++keys;
        used += value.size();
      }
      ASSERT_EQ(std::pair(bare.totals().keys, bare.totals().used), std::pair(keys, used));
      ASSERT_LE(keys, bare.layout.max_keys);
    }
    for (const auto& [reservation, key, value] : arriving) bare.table->release(reservation);
    EXPECT_TRUE(bare.table->reserve(64_KiB)) << "space has leaked";
  }
}

TEST(Traces, MixedSizesUseTheCapacityWell) {
  BareStore bare(128_MiB, {}, 1);
  double used = 0;
  constexpr int puts = 4000;
  for (int step = -1000; step < puts; ++step) {
    const Table::Reservation reservation = bare.table->reserve(bare.any_size(1_KiB, 4_MiB)).value();
    bare.table->commit(reservation, bare.layout.fingerprint(std::to_string(bare.random() % 2000)), 0, {});
    if (step >= 0) used += static_cast<double>(bare.totals().used);
  }
  EXPECT_GT(used / puts / 128_MiB, 0.85);
}

TEST(Traces, AFullIndexEvictsByAgeAndHardlyEverForWantOfASlot) {
  constexpr std::uint64_t keys = 20'000;
  BareStore bare(4_MiB, keys, 1);
  for (std::uint64_t key = 0; key < 3 * keys; ++key) bare.put(std::to_string(key), "value");
  std::uint64_t kept = 0;
  for (std::uint64_t key = 2 * keys; key < 3 * keys; ++key) kept += bare.find(std::to_string(key)) != nullptr ? 1 : 0;
  EXPECT_GT(kept, keys - keys / 1000);
}

class TornReads : public Scene {
 protected:
  ~TornReads() override { strict->during_reads({}); }

  /// Gets from a table that changes between the pieces of READs, once in so many.
  void race(std::size_t least, std::size_t most, std::uint64_t rarity, int gets) {
    BareStore& bare = bare_.emplace(std::max<std::uint64_t>(64_KiB, most * 5 / 2), 6, 1);
    server().publish("kv/.store", bare.region);
    const Store store(client(), address() + "/kv");
    const auto change = [this, &bare, least, most] {
      const std::string key = std::to_string(bare.random() % 3);
      if (bare.random() % 8 == 0) bare.erase(key);
      bare.put(key, marked_value(key, bare.any_size(static_cast<double>(least), static_cast<double>(most)), ++puts_));
      last_put_.at(std::stoul(key)) = puts_;
    };
    strict->during_reads([&bare, change, rarity] {
      if (bare.random() % rarity != 0) return;
      for (int burst = 0; burst < 3; ++burst) change();  // So that freed space is used again at once.
    });
    const Bytes into = memory(most, true);
    int hits = 0;
    for (int get = 0; get < gets; ++get) {
      const std::string key = std::to_string(get % 3);
      const std::uint64_t ended_before = last_put_.at(get % 3);
      const Store::Size size = store.get(key, into);
      if (!size) continue;
      const std::string_view value = ConstBytes(into.first(*size)).text();
      ASSERT_TRUE(is_value_of(key, value)) << "get " << get;
      ASSERT_GE(number_of(value), ended_before);
      ++hits;
    }
    EXPECT_GT(hits, gets / 4);
  }

 private:
  std::optional<BareStore> bare_;
  std::uint64_t puts_ = 0;
  std::array<std::atomic<std::uint64_t>, 3> last_put_{};
};
INSTANTIATE_TEST_SUITE_P(, TornReads, testing::Values(Medium::rich_card), medium_name);

TEST_P(TornReads, NeverPassTheChecksum) { race(64, 200, 10, 1500); }

TEST_P(TornReads, NeverPassTheSecondLookAtTheEntry) { race(4_MiB + 1, 4_MiB + 64, 40, 40); }

}  // namespace
}  // namespace longarm::test
