#pragma once

// Finds the targets of a load that share memory, with each other or with themselves.

#include <longarm/weights.hpp>
#include <span>

#include "weights/slice.hpp"

namespace longarm::weights {

/// Where a target lies among those whose ranges of addresses meet its own. It doesn't depend on the addresses.
struct OverlapGroup {
  std::size_t first = 0;     ///< The target that starts lowest.
  std::uint64_t offset = 0;  ///< From that one's start.
  bool operator==(const OverlapGroup&) const = default;
};

/// The same for all streams that one GPU's memory is named with.
std::uintptr_t plain_address(ConstBytes bytes);

/// One for each target.
std::vector<OverlapGroup> find_overlap_groups(std::span<const Tensor> targets);

struct PlacedSlice {
  const Slice* slice;  ///< Checked, and with elements.
  std::uint64_t offset;
};

/// Whether any byte belongs to two elements. The columns of one matrix interleave, but share none.
bool share_a_byte(std::span<const PlacedSlice> slices);

}  // namespace longarm::weights
