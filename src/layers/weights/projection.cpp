#include "weights/projection.hpp"

#include <algorithm>

#include "weights/dtypes.hpp"
#include "weights/slice.hpp"

namespace longarm::weights {

Projection::Projection(const Shape& start, const Shape& shape, const Tensor& target)
    : tiling_(shape), dimensions_(std::max<std::size_t>(shape.size(), 1)), word_size_(bits_of(target.dtype) / 8) {
  const Shape strides = Slice(target).unit_strides();
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const std::uint64_t from = target.start.empty() ? 0 : target.start[d];
    const std::uint64_t step = target.step.empty() ? 1 : target.step[d];
    const std::uint64_t skipped = points_before(start[d], from, step, target.shape[d]);
    const std::uint64_t count = points_before(start[d] + shape[d], from, step, target.shape[d]) - skipped;
    dimensions_[d] = {shape[d], from + skipped * step - start[d], count == 0 ? 0 : (count - 1) * step + 1, step,
                      strides[d]};
    origin_ += skipped * strides[d];
  }
}

bool Projection::is_empty() const { return std::ranges::count(dimensions_, 0U, &Dimension::reach) > 0; }

std::uint64_t Projection::offset_along(const Dimension& dimension, std::uint64_t index) {
  const std::uint64_t distance = index - dimension.first;
  if (dimension.step == 1) return distance < dimension.reach ? distance * dimension.stride : outside;
  return distance < dimension.reach && distance % dimension.step == 0 ? distance / dimension.step * dimension.stride
                                                                      : outside;
}

std::uint64_t Projection::offset_of_row(std::uint64_t row) const {
  std::uint64_t offset = origin_;
  for (std::size_t d = dimensions_.size() - 1; d-- > 0 && offset < outside; row /= dimensions_[d].length)
    offset += offset_along(dimensions_[d], row % dimensions_[d].length);
  return std::min(offset, outside);
}

std::vector<std::uint64_t> Projection::tiles() const {
  std::vector<std::uint64_t> tiles;
  const Dimension& columns = dimensions_.back();
  for (std::uint64_t row = 0; row < tiling_.rows && columns.reach > 0; ++row) {
    if (offset_of_row(row) == outside) continue;
    const std::uint64_t band = row >> tiling_.row_bits();
    const std::uint64_t last = (columns.first + columns.reach - 1) >> tiling_.column_bits;
    for (std::uint64_t tile = columns.first >> tiling_.column_bits; tile <= last; ++tile)
      tiles.push_back(band * tiling_.across() + tile);
    row |= (std::uint64_t{1} << tiling_.row_bits()) - 1;
  }
  return tiles;
}

void Projection::apply(const TileChanges& changes, std::byte* target) const {
  with_word_of(word_size_, [&]<class Word>(Word) { apply_words<Word>(changes, target); });
}

template <class Word>
void Projection::apply_words(const TileChanges& changes, std::byte* target) const {
  // Nearly every change misses the caches, so its line is asked for this many changes before it is written.
  constexpr std::size_t lead = 64;
  struct Write {
    std::byte* to;
    Word value;
  };
  Word unused = 0;
  auto* const nowhere = reinterpret_cast<std::byte*>(&unused);
  std::array<Write, lead> due;
  due.fill({nowhere, 0});

  const Dimension columns = dimensions_.back();
  const unsigned column_bits = tiling_.column_bits;
  const std::uint16_t* const places = changes.places.data();
  const std::byte* const values = changes.values.data();
  std::vector<std::uint64_t> rows(std::min(std::uint64_t{1} << tiling_.row_bits(), tiling_.rows));
  const std::uint64_t* const row_offsets = rows.data();
  std::uint64_t band = UINT64_MAX;
  std::uint64_t at = 0;
  for (const auto [tile, count] : changes.tiles) {
    if (std::exchange(band, tile / tiling_.across()) != tile / tiling_.across()) {
      for (std::uint64_t row = 0; row < rows.size(); ++row)
        rows[row] = offset_of_row((band << tiling_.row_bits()) + row);
    }
    const std::uint64_t first_column = tile % tiling_.across() << column_bits;
    for (const std::uint64_t end = at + count; at < end; ++at) {
      const unsigned place = places[at];
      const std::uint64_t offset =
          row_offsets[place >> column_bits] + offset_along(columns, first_column + (place & ((1U << column_bits) - 1)));
      Write& write = due[at % lead];
      std::memcpy(write.to, &write.value, sizeof(Word));
      write.to = offset < outside ? target + offset : nowhere;
      __builtin_prefetch(write.to, 1);
      std::memcpy(&write.value, values + at * sizeof(Word), sizeof(Word));
    }
  }
  for (const Write& write : due) std::memcpy(write.to, &write.value, sizeof(Word));
}

}  // namespace longarm::weights
