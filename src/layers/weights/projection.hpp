#pragma once

#include <optional>

#include "weights/patch.hpp"

namespace longarm::weights {

/// The changes of a patch in some tiles of one shard. Each place lies inside the shard.
struct TileChanges {
  struct Tile {
    std::uint64_t number;
    std::uint64_t count;
  };

  [[nodiscard]] std::uint64_t size() const { return places.size() * sizeof places[0] + values.size(); }

  std::vector<Tile> tiles;
  std::vector<std::uint16_t> places;
  std::vector<std::byte> values;
};

/// Where the elements of one shard lie in a target's memory. It holds no address.
class Projection {
 public:
  /// The shard has elements, of a type of whole bytes. The target has been checked against their tensor.
  Projection(const Shape& start, const Shape& shape, const Tensor& target);

  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  /// The tiles that have any of the target's elements, in order.
  [[nodiscard]] std::vector<std::uint64_t> tiles() const;
  /// The values are of the target's type, and the memory is the host's.
  void apply(const TileChanges& changes, std::byte* target) const;

 private:
  /// Along one dimension, the target has the shard's indexes `first`, `first + step` and so on, within `reach`.
  struct Dimension {
    std::uint64_t length = 1;  // The shard's.
    std::uint64_t first = 0;
    std::uint64_t reach = 1;
    std::uint64_t step = 1;
    std::uint64_t stride = 0;
  };

  /// Larger than any offset, and no sum of a few overflows.
  static constexpr std::uint64_t outside = std::uint64_t{1} << 62U;

  static std::uint64_t offset_along(const Dimension& dimension, std::uint64_t index);
  [[nodiscard]] std::uint64_t offset_of_row(std::uint64_t row) const;
  template <class Word>
  void apply_words(const TileChanges& changes, std::byte* target) const;

  Tiling tiling_;
  std::vector<Dimension> dimensions_;  // At least one.
  std::uint64_t origin_ = 0;           // The offset of the first element that both have.
  std::uint64_t word_size_;
};

}  // namespace longarm::weights
