#pragma once
// A store's region: the header, the index, then the values. It is part of the wire format;
// see docs/internals/protocol.md.

#include <array>
#include <bit>
#include <longarm/store.hpp>

namespace longarm::store {

static_assert(std::endian::native == std::endian::little, "these structures are the wire's bytes");

/// A store is the region of its name and this.
inline constexpr std::string_view region_suffix = "/.store";
/// Values start at multiples of this, and take at least one.
inline constexpr std::uint64_t unit_size = 64;
inline constexpr std::uint64_t max_capacity = 2048_GiB;
/// A value up to this size has a checksum.
inline constexpr std::uint64_t longest_checksummed = 4_MiB;

inline constexpr unsigned max_copies = 8;

/// An entry's number in the index.
using Slot = std::uint32_t;
inline constexpr Slot bucket_slots = 8;

/// Stands for a key: its SipHash-128 under the store's secret.
struct Fingerprint {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  bool operator==(const Fingerprint&) const = default;
};

/// All zero while the slot is empty. An entry stays in its slot for as long as its key is stored.
struct Entry {
  Fingerprint key;
  std::uint64_t place = 0;  ///< The value's first unit in the high 35 bits, and its size in the low 29.
  std::uint64_t checksum = 0;
  std::uint64_t version = 0;  ///< No two entries of a store ever have the same.
  std::uint64_t seal = 0;     ///< A hash of the rest, which tells an entry that was read while it changed.

  static constexpr unsigned size_bits = 29;

  static Entry sealed(Fingerprint key, std::uint64_t start, std::uint64_t size, std::uint64_t checksum,
                      std::uint64_t version);
  [[nodiscard]] bool whole() const;
  [[nodiscard]] bool empty() const { return version == 0; }
  /// In bytes, from the first value.
  [[nodiscard]] std::uint64_t start() const { return (place >> size_bits) * unit_size; }
  [[nodiscard]] std::uint64_t size() const { return place & ((std::uint64_t{1} << size_bits) - 1); }
  bool operator==(const Entry&) const = default;
};
static_assert(sizeof(Entry) == 48);

using Bucket = std::array<Entry, bucket_slots>;

/// An entry and where it is.
struct Located {
  Entry entry;
  std::uint64_t slot = 0;
};

std::uint64_t checksum_of(const Fingerprint& key, ConstBytes value);

/// Throws `invalid_argument` for options that don't go together.
void check_options(std::uint64_t capacity, const StoreHostOptions& options);

/// The part of the header that never changes.
struct Layout {
  static constexpr std::array<char, 8> expected_magic{'l', 'a', '.', 's', 't', 'o', 'r', 'e'};
  static constexpr std::uint64_t current_version = 2;
  static constexpr std::uint64_t index_offset = 4096;

  std::array<char, 8> magic = expected_magic;
  std::uint64_t version = current_version;
  std::array<unsigned char, 16> secret{};
  std::uint64_t buckets = 0;
  std::uint64_t values_offset = 0;
  std::uint64_t capacity = 0;
  std::uint64_t max_keys = 0;
  std::uint64_t immutable = 0;
  std::uint64_t copies = 1;
  std::uint64_t disk = 0;

  /// For a new store. Throws `invalid_argument`.
  static Layout plan(std::uint64_t capacity, const StoreHostOptions& options);
  /// For one that a peer sent. Throws `protocol`, or `not_supported` for another version.
  void check(const RegionInfo& region) const;

  [[nodiscard]] std::uint64_t slots() const { return buckets * bucket_slots; }
  [[nodiscard]] Fingerprint fingerprint(std::string_view key) const;
  /// The first slots of the two buckets that a key may be in.
  [[nodiscard]] std::array<Slot, 2> buckets_of(const Fingerprint& key) const {
    const auto first_slot = [this](std::uint64_t hash) {
      return static_cast<Slot>(((hash >> 32U) * buckets >> 32U) * bucket_slots);
    };
    return {first_slot(key.low), first_slot(key.high)};
  }
  static std::uint64_t offset_of(std::uint64_t slot) { return index_offset + slot * sizeof(Entry); }
  [[nodiscard]] bool holds(const Located& found) const {
    return found.slot < slots() && found.entry.size() <= max_value_size &&
           found.entry.start() + found.entry.size() <= capacity;
  }
};

struct Totals {
  std::uint64_t used = 0;
  std::uint64_t keys = 0;
  std::uint64_t puts = 0;
  std::uint64_t evictions = 0;
  std::uint64_t hits = 0;
  std::uint64_t misses = 0;
  std::uint64_t received = 0;
  std::uint64_t disk_used = 0;
  std::uint64_t disk_keys = 0;
  std::uint64_t disk_hits = 0;
};

struct Header {
  Layout layout;
  Totals totals;

  [[nodiscard]] StoreStatus status(std::string_view name) const;
};
static_assert(sizeof(Header) == 168);

template <class Plain>
Bytes bytes_of(Plain& object) {
  return std::span(&object, 1);
}

}  // namespace longarm::store
