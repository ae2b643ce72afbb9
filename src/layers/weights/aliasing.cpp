#include "weights/aliasing.hpp"

#include <algorithm>
#include <longarm/gpu.hpp>
#include <numeric>

#include "weights/block.hpp"

namespace longarm::weights {
namespace {

/// The runs of memory that a slice covers, with the widest stride outermost.
Block runs_of(const PlacedSlice& placed) {
  const Shape shape = placed.slice->unit_shape();
  const Shape strides = placed.slice->unit_strides();
  Block block{.from = placed.offset, .run = placed.slice->unit_size()};
  for (std::size_t d = 0; d < shape.size(); ++d) block.axes.push_back({shape[d], strides[d], strides[d]});
  std::ranges::sort(block.axes, std::greater(), &Axis::from_stride);
  block.simplify();
  return block;
}

/// Whether each stride steps over all that lies inside it.
bool is_nested(const Block& block) {
  std::uint64_t reach = block.run;
  for (auto axis = block.axes.rbegin(); axis != block.axes.rend(); ++axis) {
    if (axis->from_stride < reach) return false;
    reach += (axis->count - 1) * axis->from_stride;
  }
  return true;
}

/// Marks the cells of a block's runs. Returns false as soon as one is marked already.
bool mark(std::vector<bool>& cells, std::uint64_t cell_size, std::uint64_t start, std::uint64_t run,
          std::span<const Axis> axes) {
  if (!axes.empty()) {
    for (std::uint64_t step = 0; step < axes.front().count; ++step) {
      if (!mark(cells, cell_size, start + step * axes.front().from_stride, run, axes.subspan(1))) return false;
    }
    return true;
  }
  const auto first = cells.begin() + static_cast<std::ptrdiff_t>(start / cell_size);
  const auto end = first + static_cast<std::ptrdiff_t>(run / cell_size);
  if (std::find(first, end, true) != end) return false;
  std::fill(first, end, true);
  return true;
}

}  // namespace

std::uintptr_t plain_address(ConstBytes bytes) {
  if (!is_on_gpu(bytes)) return reinterpret_cast<std::uintptr_t>(bytes.data());
  return reinterpret_cast<std::uintptr_t>(gpu_address(bytes)) | std::uintptr_t{1} << 63U;
}

std::vector<OverlapGroup> find_overlap_groups(std::span<const Tensor> targets) {
  std::vector<OverlapGroup> found(targets.size());
  std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
  by_address.reserve(targets.size());
  for (std::size_t target = 0; target < targets.size(); ++target) {
    found[target].first = target;
    if (!targets[target].bytes.empty()) by_address.emplace_back(plain_address(targets[target].bytes), target);
  }
  std::ranges::sort(by_address);
  std::pair<std::uintptr_t, std::size_t> first;
  std::uintptr_t reached = 0;
  for (const auto& [address, target] : by_address) {
    if (address >= reached) first = {address, target};
    reached = std::max(reached, address + targets[target].bytes.size());
    found[target] = {first.second, address - first.first};
  }
  return found;
}

bool share_a_byte(std::span<const PlacedSlice> slices) {
  if (slices.size() == 1 && (slices.front().slice->strides.empty() || is_nested(runs_of(slices.front())))) return false;
  std::vector<Block> blocks;
  std::uint64_t cell_size = 0;  // The largest that every run starts and ends on.
  std::uint64_t reach = 0;
  for (const PlacedSlice& placed : slices) {
    const Block& block = blocks.emplace_back(runs_of(placed));
    cell_size = std::gcd(cell_size, std::gcd(block.from, block.run));
    for (const Axis& axis : block.axes) cell_size = std::gcd(cell_size, axis.from_stride);
    reach = std::max(reach, placed.offset + placed.slice->memory_size);
  }
  std::vector<bool> cells(reach / std::max<std::uint64_t>(cell_size, 1));
  return !std::ranges::all_of(
      blocks, [&](const Block& block) { return mark(cells, cell_size, block.from, block.run, block.axes); });
}

}  // namespace longarm::weights
