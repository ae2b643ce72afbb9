#include "store/table.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/memory_order.hpp"

namespace longarm::store {
namespace {

// Evicting the oldest values leaves holes that may all be too small. Past these limits, neighbours go instead.
constexpr std::uint64_t most_free_share = 16;
constexpr unsigned most_evictions_by_age = 4096;
// The server's thread does the moving, so one put gets about a millisecond of it.
constexpr std::uint64_t most_bytes_moved = 8_MiB;

std::uint64_t units_for(std::uint64_t size) { return std::max<std::uint64_t>(1, (size + unit_size - 1) / unit_size); }

}  // namespace

Table::Table(const Layout& layout, Bytes region)
    : header_(*new(region.data()) Header{layout, {}}),
      index_(reinterpret_cast<Entry*>(region.data() + Layout::index_offset), layout.slots()),
      values_(region.subspan(layout.values_offset, layout.capacity)),
      space_(layout.capacity / unit_size, layout.max_keys),
      blocks_(layout.slots()),
      stored_(layout.slots()) {}

std::optional<Table::Reservation> Table::reserve(std::uint64_t size) {
  const std::uint64_t units = units_for(size);
  const std::uint64_t most_free = units + header_.layout.capacity / unit_size / most_free_share;
  ValueSpace::Id block = space_.reserve(units);
  for (unsigned evicted = 0; block == ValueSpace::none && evicted < most_evictions_by_age; ++evicted) {
    if (space_.oldest() == ValueSpace::none || space_.free_units() >= most_free) break;
    evict(space_.slot(space_.oldest()));
    block = space_.reserve(units);
  }
  if (block == ValueSpace::none) {
    const std::optional<ValueSpace::Stretch> stretch = space_.find_stretch(units);
    if (!stretch) return std::nullopt;
    std::uint64_t bytes_to_move = most_bytes_moved;
    block =
        space_.reserve(*stretch, units, [&](ValueSpace::Id in_the_way) { move_or_evict(in_the_way, bytes_to_move); });
  }
  return Reservation{block, space_.start(block) * unit_size, size};
}

void Table::move_or_evict(ValueSpace::Id block, std::uint64_t& bytes_to_move) {
  const Slot slot = space_.slot(block);
  const Entry entry = index_[slot];
  const std::uint64_t cost = std::max<std::uint64_t>(entry.size(), 2_KiB);
  const ValueSpace::Id refuge = cost <= bytes_to_move ? space_.reserve(units_for(entry.size())) : ValueSpace::none;
  if (refuge == ValueSpace::none) {
    ++header_.totals.evictions;
    return clear(slot);
  }
  bytes_to_move -= cost;
  const std::uint64_t start = space_.start(refuge) * unit_size;
  std::memcpy(values_.data() + start, values_.data() + entry.start(), entry.size());
  write_entry(slot, Entry::sealed(entry.key, start, entry.size(), entry.checksum, ++last_version_));
  space_.store(refuge, slot, block);
  blocks_[slot] = refuge;
}

Located Table::commit(const Reservation& reservation, const Fingerprint& key, std::uint64_t checksum, Stored stored) {
  const std::optional<Slot> known = find(key);
  const Slot slot = known ? *known : slot_for_new(key);
  if (known) expiring_.erase({stored_[slot]->expires, slot});
  if (stored.expires != LeaseTime::max()) expiring_.emplace(stored.expires, slot);
  stored_[slot] = std::make_unique<Stored>(std::move(stored));
  Totals& totals = header_.totals;
  totals.used += reservation.size - index_[slot].size();
  totals.keys += known ? 0 : 1;

  const Entry entry = Entry::sealed(key, reservation.start, reservation.size, checksum, ++last_version_);
  write_entry(slot, entry);
  if (known) space_.release(blocks_[slot]);
  space_.store(reservation.block, slot);
  blocks_[slot] = reservation.block;

  return {entry, slot};
}

void Table::erase(Slot slot) {
  const ValueSpace::Id block = blocks_[slot];
  clear(slot);
  space_.release(block);
}

void Table::hide(Slot slot, Epoch epoch) {
  const Entry entry = index_[slot];
  write_entry(slot, Entry::sealed({~entry.key.low, ~entry.key.high}, entry.start(), entry.size(), 0, ++last_version_));
  stored_[slot]->hidden_in = epoch;
}

LeaseTime Table::expire(LeaseTime now) {
  for (unsigned left = 1024; left > 0 && !expiring_.empty() && expiring_.begin()->first <= now; --left)
    erase(expiring_.begin()->second);
  return expiring_.empty() ? LeaseTime::max() : expiring_.begin()->first;
}

// A slot may have gone to another key since the hit. That key is then new anyway.
void Table::count(const Hits& hits) {
  header_.totals.hits += hits.count;
  header_.totals.misses += hits.misses;
  std::array<ValueSpace::Id, Hits::most_slots> used;
  std::size_t count = 0;
  for (const Slot slot : std::span(hits.slots).first(hits.slot_count)) {
    used[count] = slot < blocks_.size() ? blocks_[slot] : ValueSpace::none;
    count += used[count] != ValueSpace::none ? 1 : 0;
  }
  space_.touch(std::span(used).first(count));
}

std::optional<Slot> Table::find(const Fingerprint& key) const {
  for (const Slot first : header_.layout.buckets_of(key)) {
    for (Slot slot = first; slot < first + bucket_slots; ++slot) {
      if (index_[slot].key == key && !index_[slot].empty()) return slot;
    }
  }
  return std::nullopt;
}

// In the emptier bucket; and if both are full, in place of the entry that was written first.
Slot Table::slot_for_new(const Fingerprint& key) {
  if (header_.totals.keys == header_.layout.max_keys) evict(space_.slot(space_.oldest()));
  const auto rank = [this](Slot first) {
    const std::span<const Entry> bucket = index_.subspan(first, bucket_slots);
    const auto oldest = std::ranges::min_element(bucket, {}, &Entry::version);
    return std::tuple(-std::ranges::count_if(bucket, &Entry::empty), oldest->version,
                      first + static_cast<Slot>(oldest - bucket.begin()));
  };
  const auto [one, other] = header_.layout.buckets_of(key);
  const Slot slot = std::get<2>(std::min(rank(one), rank(other)));
  if (!index_[slot].empty()) evict(slot);
  return slot;
}

void Table::write_entry(Slot slot, const Entry& entry) {
  order_stores();
  index_[slot] = entry;
  order_stores();
}

/// Leaves the block to the caller.
void Table::clear(Slot slot) {
  header_.totals.used -= index_[slot].size();
  --header_.totals.keys;
  write_entry(slot, {});
  blocks_[slot] = ValueSpace::none;
  expiring_.erase({stored_[slot]->expires, slot});
  stored_[slot].reset();
}

void Table::evict(Slot slot) {
  erase(slot);
  ++header_.totals.evictions;
}

}  // namespace longarm::store
