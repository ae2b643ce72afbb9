#include "weights/patch.hpp"

#include <fmt/format.h>

#include "weights/dtypes.hpp"

namespace longarm::weights {

std::string patch_file_name(Rank rank) { return fmt::format("rank-{:05}-of-{:05}.patch", rank.index, rank.world_size); }

// Tiles are square, unless the matrix is too narrow or too short for that.
Tiling::Tiling(const Shape& shape)
    : rows(count_of(shape) / (shape.empty() ? 1 : shape.back())), columns(shape.empty() ? 1 : shape.back()) {
  const auto bits_for = [](std::uint64_t length) {
    return std::min(static_cast<unsigned>(std::bit_width(length - 1)), 8U);
  };
  column_bits = bits_for(columns) < 8 ? bits_for(columns) : 16 - bits_for(rows);
}

}  // namespace longarm::weights
