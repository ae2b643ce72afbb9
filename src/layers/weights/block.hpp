#pragma once
// A strided copy: runs of bytes at the points of a grid, whose spacing may differ between the source and the target.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace longarm::weights {

struct Axis {
  std::uint64_t count = 0;
  std::uint64_t from_stride = 0;
  std::uint64_t to_stride = 0;
};

struct Block {
  std::uint64_t from = 0;  ///< The offsets of the first run.
  std::uint64_t to = 0;
  std::uint64_t run = 0;
  std::vector<Axis> axes{};  ///< From the outermost to the innermost. No count is 0.

  /// The bytes that it copies.
  [[nodiscard]] std::uint64_t size() const;
  /// Whether the runs follow one another in the target.
  [[nodiscard]] bool fills_target() const;

  /// Gives the same copy the fewest axes and the longest run.
  void simplify();
  void copy(const std::byte* source, std::byte* target) const;
  /// Visits parts of at most `limit` bytes, or of one run if that is longer, in order.
  void split(std::uint64_t limit, const std::function<void(const Block&)>& visit) const;
};

}  // namespace longarm::weights
