#pragma once
// The elements in which one rank's file differs from its previous one.
//
// A patch is a `PatchHeader`, an index, and a section for each tensor that it covers. A section has, for each tile in
// row-major order and once more, the number of changes before it (`u64`); then each change's place in its tile (`u16`);
// and then each change's value. Numbers are little-endian, and a reader checks all of them.

#include <array>
#include <bit>
#include <cstring>
#include <longarm/weights.hpp>

#include "weights/rank_file.hpp"

namespace longarm::weights {

static_assert(std::endian::native == std::endian::little, "a patch is read and written in place");

/// Such as "rank-00001-of-00004.patch".
std::string patch_file_name(Rank rank);

/// The start of a patch. For each entry of the file there follows its section's offset (`u64`), or 0 if it has none.
struct PatchHeader {
  using Identity = std::array<char, 32>;

  std::array<char, 8> magic{'l', 'a', '.', 'p', 'a', 't', 'c', 'h'};
  std::uint64_t format = 1;
  std::uint64_t base_version = 0;
  Identity base{};  ///< These two are the files' digests.
  Identity result{};
  std::uint64_t entries = 0;
};

/// Sees a shard as a matrix of its last dimension by all others, and cuts that into tiles, so that a reader of some
/// rows or of some columns can leave out the rest. An element's place in its tile takes 16 bits.
///
/// A tile is 256 by 256. If the matrix has up to 128 columns, or else up to 128 rows, that side of a tile is the next
/// power of two, and the other grows to make 65,536 places.
struct Tiling {
  /// The shape has elements.
  explicit Tiling(const Shape& shape);

  [[nodiscard]] unsigned row_bits() const { return 16 - column_bits; }
  /// The tiles side by side.
  [[nodiscard]] std::uint64_t across() const { return ((columns - 1) >> column_bits) + 1; }
  [[nodiscard]] std::uint64_t down() const { return ((rows - 1) >> row_bits()) + 1; }

  std::uint64_t rows;
  std::uint64_t columns;
  unsigned column_bits;
};

/// Calls `function` with an unsigned zero of 1, 2, 4 or 8 bytes.
auto with_word_of(std::uint64_t size, const auto& function) {
  if (size == 1) return function(std::uint8_t{});
  if (size == 2) return function(std::uint16_t{});
  return size == 4 ? function(std::uint32_t{}) : function(std::uint64_t{});
}

}  // namespace longarm::weights
