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

#if defined(__x86_64__)
[[gnu::target("avx2")]] void find_differences_avx2(const std::byte* one, const std::byte* other, std::size_t lines,
                                                   std::uint64_t* masks) {
  const auto* left = reinterpret_cast<const __m256i*>(one);
  const auto* right = reinterpret_cast<const __m256i*>(other);
  for (std::size_t line = 0; line < lines; ++line, left += 2, right += 2) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(right) + PatchWriter::longest_piece);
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

}  // namespace

void find_differences(const std::byte* one, const std::byte* other, std::size_t lines, std::uint64_t* masks) {
#if defined(__x86_64__)
  if (has_avx2() && lines > 1) return find_differences_avx2(one, other, lines, masks);
#endif
  for (std::size_t line = 0; line < lines; ++line)
    masks[line] = differences_in_line(one + line * line_size, other + line * line_size);
}

void PatchWriter::begin(std::size_t entries) {
  entries_ = entries;
  patch_.assign(sizeof(PatchHeader) + entries * sizeof(std::uint64_t), std::byte{0});
}

void PatchWriter::begin_entry(const Entry& entry, ConstBytes old) {
  tiling_.reset();
  word_size_ = bits_of(entry.dtype) / 8;
  if (word_size_ == 0 || old.empty()) return;
  tiling_.emplace(entry.shape);
  old_ = old;
  compared_ = changes_ = row_ = 0;
  band_.clear();
  tile_starts_.assign(1, 0);
  places_.clear();
  values_.clear();
}

void PatchWriter::compare(ConstBytes piece) {
  if (!tiling_) return;
  with_word_of(word_size_, [&]<class Word>(Word) { compare_words<Word>(piece); });
  // A patch may take a quarter of the entry's size. One that is dense so far is given up early, to save the time.
  const std::uint64_t elements = old_.size() / word_size_;
  const bool is_large = changes_ * (word_size_ + sizeof(std::uint16_t)) > old_.size() / 4;
  if (is_large || changes_ > compared_ / 4 + elements / 128) tiling_.reset();
}

template <class Word>
void PatchWriter::compare_words(ConstBytes piece) {
  const std::byte* const old = old_.data() + compared_ * sizeof(Word);
  std::array<std::uint64_t, longest_piece / line_size + 1> masks;
  const std::size_t lines = piece.size() / line_size;
  find_differences(piece.data(), old, lines, masks.data());
  masks[lines] = differences_in(piece.data() + lines * line_size, old + lines * line_size, piece.size() % line_size);

  // Which lines differ can't be predicted, and nor can how much. So the first change of each line is noted with no
  // branch.
  std::array<std::uint16_t, longest_piece + 1> offsets;
  std::size_t count = 0;
  for (std::size_t line = 0; line <= lines; ++line) {
    std::uint64_t mask = by_words<Word>(masks[line]);
    do {
      offsets[count] = static_cast<std::uint16_t>(line * line_size + std::countr_zero(mask | 1ULL << 63U));
      count += mask != 0 ? 1 : 0;
      mask &= mask - 1;
    } while (mask != 0);
  }

  const Tiling tiling = *tiling_;
  for (const std::size_t offset : std::span(offsets).first(count)) {
    const std::uint64_t element = compared_ + offset / sizeof(Word);
    if (element - row_ * tiling.columns >= tiling.columns) move_to_row(element);
    const std::uint64_t column = element - row_ * tiling.columns;
    Word value = 0;
    std::memcpy(&value, &piece[offset], sizeof value);
    Change& change = band_.emplace_back();
    change.value = value;
    change.tile = static_cast<std::uint32_t>(column >> tiling.column_bits);
    change.place = static_cast<std::uint16_t>(row_ << tiling.column_bits | (column & ((1U << tiling.column_bits) - 1)));
  }
  changes_ += count;
  compared_ += piece.size() / sizeof(Word);
}

void PatchWriter::move_to_row(std::uint64_t element) {
  row_ = element / tiling_->columns;
  while (tile_starts_.size() <= (row_ >> tiling_->row_bits()) * tiling_->across()) end_band();
}

// A counting sort by tile.
void PatchWriter::end_band() {
  std::vector<std::uint64_t> next(tiling_->across());
  for (const Change& change : band_) ++next[change.tile];
  for (std::uint64_t& start : next) {
    const std::uint64_t count = std::exchange(start, tile_starts_.back());
    tile_starts_.push_back(start + count);
  }
  places_.resize(tile_starts_.back());
  values_.resize(tile_starts_.back() * word_size_);
  with_word_of(word_size_, [&, places = places_.data(), values = values_.data()]<class Word>(Word) {
    for (const Change& change : band_) {
      const std::uint64_t at = next[change.tile]++;
      places[at] = change.place;
      std::memcpy(values + at * sizeof(Word), &change.value, sizeof(Word));
    }
  });
  band_.clear();
}

void PatchWriter::end_entry(std::span<const std::size_t> names) {
  if (!tiling_) return;
  while (tile_starts_.size() <= tiling_->down() * tiling_->across()) end_band();
  const std::uint64_t section = patch_.size();
  for (const std::size_t entry : names)
    std::memcpy(&patch_[sizeof(PatchHeader) + entry * sizeof section], &section, sizeof section);
  append(patch_, tile_starts_);
  append(patch_, places_);
  append(patch_, values_);
}

ConstBytes PatchWriter::finish(std::uint64_t base_version, std::string_view base_digest, std::string_view digest) {
  if (patch_.size() == sizeof(PatchHeader) + entries_ * sizeof(std::uint64_t)) return {};
  PatchHeader header{.base_version = base_version, .entries = entries_};
  base_digest.copy(header.base.data(), header.base.size());
  digest.copy(header.result.data(), header.result.size());
  std::memcpy(patch_.data(), &header, sizeof header);
  return patch_;
}

}  // namespace longarm::weights
