#include "store/layout.hpp"

#include <sodium.h>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::store {
namespace {

constexpr std::uint64_t min_capacity = 64_KiB;
constexpr std::uint64_t most_keys = std::uint64_t{1} << 30U;
constexpr std::uint64_t most_buckets = most_keys / 4;

std::uint64_t seal_of(const Entry& entry) { return quick_hash({&entry, offsetof(Entry, seal)}); }

}  // namespace

void check_options(std::uint64_t capacity, const StoreHostOptions& options) {
  if (options.copies == 0 || options.copies > max_copies)
    fail(Errc::invalid_argument, "a store's copies are from 1 to {}, not {}", max_copies, options.copies);
  if ((options.copies > 1 || !options.dir.empty()) && !options.immutable) {
    fail(Errc::invalid_argument, "copies and dir need `immutable`, since a copy could be older than the last put");
  }
  if (options.dir.empty() && options.disk != 0) fail(Errc::invalid_argument, "disk is the size of dir; give both");
  if (!options.dir.empty() && options.disk < std::max(capacity, 1_MiB)) {
    fail(Errc::invalid_argument, "dir needs disk, which is its size: at least {}, since it also has what is in memory",
         format_size(std::max(capacity, 1_MiB)));
  }
}

Entry Entry::sealed(Fingerprint key, std::uint64_t start, std::uint64_t size, std::uint64_t checksum,
                    std::uint64_t version) {
  Entry entry{.key = key, .place = start / unit_size << size_bits | size, .checksum = checksum, .version = version};
  entry.seal = seal_of(entry);
  return entry;
}

bool Entry::whole() const { return seal == seal_of(*this); }

std::uint64_t checksum_of(const Fingerprint& key, ConstBytes value) { return quick_hash(value, key.low); }

Layout Layout::plan(std::uint64_t capacity, const StoreHostOptions& options) {
  check_options(capacity, options);
  if (capacity < min_capacity || capacity > max_capacity) {
    fail(Errc::invalid_argument, "a store's capacity is from {} to {}, not {}", format_size(min_capacity),
         format_size(max_capacity), format_size(capacity));
  }
  Layout layout{.capacity = capacity / unit_size * unit_size,
                .max_keys = options.max_keys.value_or(std::clamp<std::uint64_t>(capacity / 1_KiB, 65'536, most_keys)),
                .immutable = options.immutable ? 1U : 0U,
                .copies = options.copies,
                .disk = options.disk};
  if (layout.max_keys == 0 || layout.max_keys > most_keys) {
    fail(Errc::invalid_argument, "a store's max_keys is from 1 to {}, not {}", most_keys, layout.max_keys);
  }
  fill_random(layout.secret);
  // With a third of the slots spare, both buckets of a key are hardly ever full.
  layout.buckets = layout.max_keys * 3 / 2 / bucket_slots + 1;
  layout.values_offset = (offset_of(layout.slots()) + 64_KiB - 1) / 64_KiB * 64_KiB;
  return layout;
}

void Layout::check(const RegionInfo& region) const {
  if (magic != expected_magic) fail(Errc::protocol, "region {} is not a store", quote(region.name));
  if (version != current_version) {
    fail(Errc::not_supported, "region {} is a store of layout {}, but this release reads layout {}; upgrade it",
         quote(region.name), version, current_version);
  }
  if (buckets == 0 || buckets > most_buckets || values_offset < offset_of(slots()) || values_offset > region.size ||
      capacity > region.size - values_offset) {
    fail(Errc::protocol, "the store in region {} doesn't fit that region", quote(region.name));
  }
}

Fingerprint Layout::fingerprint(std::string_view key) const {
  std::array<unsigned char, crypto_shorthash_siphashx24_BYTES> hash{};
  crypto_shorthash_siphashx24(hash.data(), reinterpret_cast<const unsigned char*>(key.data()), key.size(),
                              secret.data());
  return std::bit_cast<Fingerprint>(hash);
}

StoreStatus Header::status(std::string_view name) const {
  return {.name = std::string(name),
          .capacity = layout.capacity,
          .used = totals.used,
          .keys = totals.keys,
          .max_keys = layout.max_keys,
          .puts = totals.puts,
          .evictions = totals.evictions,
          .hits = totals.hits,
          .immutable = layout.immutable != 0,
          .misses = totals.misses,
          .received = totals.received,
          .copies = layout.copies,
          .disk_capacity = layout.disk,
          .disk_used = totals.disk_used,
          .disk_keys = totals.disk_keys,
          .disk_hits = totals.disk_hits};
}

}  // namespace longarm::store
