#include "weights/patch_writer.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <numeric>

#include "weights/dtypes.hpp"
#include "weights/vectors.hpp"

namespace longarm::weights {
namespace {

constexpr std::size_t line_size = 64;
constexpr std::size_t piece_size = 4096;

#if defined(__x86_64__)
[[gnu::target("avx2")]] void find_differences_avx2(const std::byte* one, const std::byte* other, std::size_t lines,
                                                   std::uint64_t* masks) {
  const auto* left = reinterpret_cast<const __m256i*>(one);
  const auto* right = reinterpret_cast<const __m256i*>(other);
  for (std::size_t line = 0; line < lines; ++line, left += 2, right += 2) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(left) + piece_size);
    __builtin_prefetch(reinterpret_cast<const std::byte*>(right) + piece_size);
    const std::uint32_t low =
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(left), _mm256_loadu_si256(right)));
    const std::uint32_t high =
        _mm256_movemask_epi8(_mm256_cmpeq_epi8(_mm256_loadu_si256(left + 1), _mm256_loadu_si256(right + 1)));
    masks[line] = ~(std::uint64_t{high} << 32U | low);
  }
}
#endif

std::uint64_t differences_in(const std::byte* one, const std::byte* other, std::size_t size) {
  std::uint64_t mask = 0;
  for (std::size_t at = 0; at < size; ++at) mask |= std::uint64_t{one[at] != other[at]} << at;
  return mask;
}

std::uint64_t differences_in_line(const std::byte* one, const std::byte* other) {
#if defined(__x86_64__)
  std::uint64_t same = 0;
  for (unsigned at = 0; at < line_size; at += 16) {
    const auto load = [at](const std::byte* bytes) {
      return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + at));
    };
    same |= static_cast<std::uint64_t>(_mm_movemask_epi8(_mm_cmpeq_epi8(load(one), load(other)))) << at;
  }
  return ~same;
#elif defined(__aarch64__)
  const uint8x16_t bits = vreinterpretq_u8_u64(vdupq_n_u64(0x8040'2010'0804'0201));
  const auto part = [&](unsigned at) {
    const auto load = [at](const std::byte* bytes) {
      return vld1q_u8(reinterpret_cast<const std::uint8_t*>(bytes + at));
    };
    return vbicq_u8(bits, vceqq_u8(load(one), load(other)));
  };
  const uint8x16_t sums = vpaddq_u8(vpaddq_u8(part(0), part(16)), vpaddq_u8(part(32), part(48)));
  return vgetq_lane_u64(vreinterpretq_u64_u8(vpaddq_u8(sums, sums)), 0);
#else
  return differences_in(one, other, line_size);
#endif
}

/// Leaves one bit for each word that has any, at its first byte.
template <class Word>
std::uint64_t by_words(std::uint64_t mask) {
  for (unsigned width = 1; width < sizeof(Word); width *= 2) mask |= mask >> width;
  return mask & (UINT64_MAX / ((1U << sizeof(Word)) - 1));
}

void append(std::vector<std::byte>& to, ConstBytes bytes) {
  to.insert(to.end(), bytes.data(), bytes.data() + bytes.size());
}

/// Sets one bit for each of 64 bytes that differs, in each of `lines` masks.
void find_differences(const std::byte* one, const std::byte* other, std::size_t lines, std::uint64_t* masks) {
#if defined(__x86_64__)
  if (has_avx2() && lines == piece_size / line_size) return find_differences_avx2(one, other, lines, masks);
#endif
  for (std::size_t line = 0; line < lines; ++line)
    masks[line] = differences_in_line(one + line * line_size, other + line * line_size);
}

using Offsets = std::array<std::uint16_t, piece_size + 1>;

/// Gives the offsets of the words that differ in up to `piece_size` bytes.
template <class Word>
std::span<const std::uint16_t> find_changed_words(const std::byte* one, const std::byte* other, std::size_t size,
                                                  Offsets& offsets) {
  std::array<std::uint64_t, piece_size / line_size + 1> masks;
  const std::size_t lines = size / line_size;
  find_differences(one, other, lines, masks.data());
  masks[lines] = differences_in(one + lines * line_size, other + lines * line_size, size % line_size);
  // Which lines differ can't be predicted. So the first change of each line is noted with no branch.
  std::size_t count = 0;
  for (std::size_t line = 0; line <= lines; ++line) {
    std::uint64_t mask = by_words<Word>(masks[line]);
    do {
      offsets[count] = static_cast<std::uint16_t>(line * line_size + std::countr_zero(mask | 1ULL << 63U));
      count += mask != 0 ? 1 : 0;
      mask &= mask - 1;
    } while (mask != 0);
  }
  return std::span(offsets).first(count);
}

}  // namespace

void SectionFinder::find(const Entry& entry, ConstBytes before, ConstBytes after, std::vector<std::byte>& section) {
  section.clear();
  const unsigned word_size = bits_of(entry.dtype) / 8;
  if (word_size == 0 || before.empty()) return;
  band_.clear();
  tile_starts_.assign(1, 0);
  places_.clear();
  values_.clear();
  if (!with_word_of(word_size, [&]<class Word>(Word) { return compare<Word>(Tiling(entry.shape), before, after); }))
    return section.shrink_to_fit();
  append(section, tile_starts_);
  append(section, places_);
  append(section, values_);
}

template <class Word>
bool SectionFinder::compare(const Tiling& tiling, ConstBytes before, ConstBytes after) {
  const std::uint64_t columns = tiling.columns;
  const unsigned column_bits = tiling.column_bits;
  Offsets offsets;
  std::uint64_t changes = 0;
  std::uint64_t row = 0;
  for (std::size_t done = 0; done < after.size(); done += piece_size) {
    const std::span<const std::uint16_t> changed =
        find_changed_words<Word>(&before[done], &after[done], std::min(piece_size, after.size() - done), offsets);
    // A section may take a quarter of the entry's size. One that is dense so far is given up early, to save the time.
    changes += changed.size();
    if (changes * (sizeof(Word) + sizeof(std::uint16_t)) > after.size() / 4 ||
        changes * sizeof(Word) > (done + piece_size) / 4 + after.size() / 128)
      return false;
    for (const std::size_t offset : changed) {
      const std::uint64_t element = (done + offset) / sizeof(Word);
      if (element - row * columns >= columns) {
        row = element / columns;
        end_bands_before<Word>(tiling, row >> tiling.row_bits());
      }
      const std::uint64_t column = element - row * columns;
      Word value = 0;
      std::memcpy(&value, &after[done + offset], sizeof value);
      Change& change = band_.emplace_back();
      change.value = value;
      change.tile = static_cast<std::uint32_t>(column >> column_bits);
      change.place = static_cast<std::uint16_t>(row << column_bits | (column & ((1U << column_bits) - 1)));
    }
  }
  end_bands_before<Word>(tiling, tiling.down());
  return true;
}

// A counting sort by tile.
template <class Word>
void SectionFinder::end_bands_before(const Tiling& tiling, std::uint64_t band) {
  while (tile_starts_.size() <= band * tiling.across()) {
    std::vector<std::uint64_t> next(tiling.across());
    for (const Change& change : band_) ++next[change.tile];
    for (std::uint64_t& start : next) {
      const std::uint64_t count = std::exchange(start, tile_starts_.back());
      tile_starts_.push_back(start + count);
    }
    places_.resize(tile_starts_.back());
    values_.resize(tile_starts_.back() * sizeof(Word));
    std::uint16_t* const places = places_.data();
    std::byte* const values = values_.data();
    std::uint64_t* const next_in = next.data();
    for (const Change& change : band_) {
      const std::uint64_t at = next_in[change.tile]++;
      places[at] = change.place;
      std::memcpy(values + at * sizeof(Word), &change.value, sizeof(Word));
    }
    band_.clear();
  }
}

std::uint64_t PatchDraft::size() const {
  std::uint64_t total = 0;
  for (const Section& section : sections) total += section.bytes.size();
  return total == 0 ? 0 : sizeof(PatchHeader) + entries * sizeof(std::uint64_t) + total;
}

void PatchDraft::write(std::uint64_t base_version, std::string_view base_digest, std::string_view digest,
                       Bytes patch) const {
  PatchHeader header{.base_version = base_version, .entries = entries};
  base_digest.copy(header.base.data(), header.base.size());
  digest.copy(header.result.data(), header.result.size());
  std::memcpy(patch.data(), &header, sizeof header);
  std::uint64_t offset = sizeof header + entries * sizeof offset;
  for (const Section& section : sections) {
    if (section.bytes.empty()) continue;
    for (const std::size_t entry : section.entries)
      std::memcpy(&patch[sizeof header + entry * sizeof offset], &offset, sizeof offset);
    std::memcpy(&patch[offset], section.bytes.data(), section.bytes.size());
    offset += section.bytes.size();
  }
}

}  // namespace longarm::weights
