#include "weights/plan.hpp"

#include <algorithm>
#include <numeric>

#include <map>
#include "base/error.hpp"
#include "weights/convert.hpp"
#include "weights/dtypes.hpp"

namespace longarm::weights {
namespace {

void check_target(const Slice& slice, const TensorInfo& tensor, bool convert) {
  slice.check();
  const bool can_convert = slice.dtype != tensor.dtype && is_convertible(slice.dtype) && is_convertible(tensor.dtype);
  if (slice.dtype != tensor.dtype && !(convert && can_convert)) {
    slice.refuse(fmt::format("is {}, but the memory for it is {}{}", tensor.dtype, slice.dtype,
                             can_convert ? "; to convert it, set convert" : ""));
  }
  const Shape& expected = slice.start.empty() ? slice.shape : slice.whole.empty() ? tensor.shape : slice.whole;
  if (expected != tensor.shape || slice.shape.size() != tensor.shape.size()) {
    slice.refuse(fmt::format("has the shape {}, but the memory for it has {}", format_shape(tensor.shape),
                             format_shape(slice.whole.empty() ? slice.shape : slice.whole)));
  }
  slice.check_inside(tensor.shape);
  const PlacedSlice alone{&slice, 0};
  if (!has_no_elements(slice.shape) && share_a_byte({&alone, 1})) slice.refuse("has memory in which elements overlap");
}

/// A slice in units, with nothing left out.
struct Grid {
  Shape shape;
  Shape strides;
  Shape start;
  Shape step;
};

/// The copy of those points of `grid` that lie in a box, if there are any.
std::optional<Block> intersect(const Grid& grid, const Shape& start, const Shape& shape, std::uint64_t unit_size) {
  Block block{.run = unit_size};
  std::uint64_t stride = unit_size;
  for (std::size_t d = shape.size(); d-- > 0; stride *= shape[d]) {
    const std::uint64_t first = points_before(start[d], grid.start[d], grid.step[d], grid.shape[d]);
    const std::uint64_t count = points_before(start[d] + shape[d], grid.start[d], grid.step[d], grid.shape[d]) - first;
    if (count == 0) return std::nullopt;
    block.from += (grid.start[d] + first * grid.step[d] - start[d]) * stride;
    block.to += first * grid.strides[d];
    if (block.axes.empty() && grid.step[d] * stride == block.run && grid.strides[d] == block.run) {
      block.run *= count;
    } else if (count > 1) {
      block.axes.insert(block.axes.begin(), {count, grid.step[d] * stride, grid.strides[d]});
    }
  }
  block.simplify();
  return block;
}

}  // namespace

LoadPlan::LoadPlan(const TensorIndex& catalog, std::span<const Tensor> targets, bool convert)
    : may_convert_(convert), overlap_groups_(find_overlap_groups(targets)), filled_by_(targets.size()) {
  std::iota(filled_by_.begin(), filled_by_.end(), 0);
  slices_.reserve(targets.size());
  std::vector<std::optional<std::size_t>> tensors;
  for (std::size_t target = 0; target < targets.size(); ++target) {
    const Slice& slice = slices_.emplace_back(targets[target]);
    // Names often come in the catalog's order, which saves a search.
    const std::size_t next = target > 0 && tensors.back() ? *tensors.back() + 1 : 0;
    const bool is_next = next < catalog.tensors().size() && catalog.tensors()[next].name == slice.name;
    if (!tensors.emplace_back(is_next ? next : catalog.find(slice.name))) continue;
    check_target(slice, catalog.tensors()[*tensors.back()], convert);
  }
  find_aliases(tensors);
  pieces_.reserve(targets.size());
  for (std::size_t target = 0; target < targets.size(); ++target) {
    if (filled_by_[target] != target) continue;
    add_pieces(catalog, target, tensors[target] ? *tensors[target] : catalog.at(targets[target].name));
  }
}

bool LoadPlan::fits(std::span<const Tensor> targets) const {
  return std::equal(slices_.begin(), slices_.end(), targets.begin(), targets.end(),
                    [](const Slice& slice, const Tensor& target) { return slice.describes(target); }) &&
         overlap_groups_ == find_overlap_groups(targets);
}

void LoadPlan::find_aliases(const std::vector<std::optional<std::size_t>>& tensors) {
  std::map<std::size_t, std::vector<std::size_t>> groups;
  for (std::size_t target = 0; target < slices_.size(); ++target) {
    if (const std::size_t first = overlap_groups_[target].first; first != target) {
      groups.try_emplace(first, 1, first).first->second.push_back(target);
    }
  }
  for (auto& [first, group] : groups) {
    // Tied targets are the same elements under two names. One that is served fills them all.
    std::ranges::stable_partition(group, [&](std::size_t target) { return tensors[target].has_value(); });
    std::map<std::tuple<std::uint64_t, std::string, Shape, Shape>, std::size_t> fillers;
    std::vector<std::size_t> served;
    std::vector<PlacedSlice> placed;
    for (const std::size_t target : group) {
      const Slice& slice = slices_[target];
      const std::uint64_t offset = overlap_groups_[target].offset;
      filled_by_[target] = fillers.try_emplace({offset, slice.dtype, slice.shape, slice.strides}, target).first->second;
      if (!tensors[target] || has_no_elements(slice.shape)) continue;
      served.push_back(target);
      placed.push_back({&slice, offset});
    }
    if (served.size() > 1 && share_a_byte(placed)) aliases_.push_back(std::move(served));
  }
}

void LoadPlan::add_pieces(const TensorIndex& catalog, std::size_t target, std::size_t tensor) {
  const Slice& slice = slices_[target];
  if (has_no_elements(slice.shape)) return;
  if (slice.dtype != catalog.tensors()[tensor].dtype) return conversions_.push_back(target);
  const std::vector<Shard>& shards = catalog.shards(tensor);
  if (shards.size() == 1 && slice.strides.empty() && slice.shape == catalog.shape_of(shards.front())) {
    pieces_.push_back({target, tensor, 0, {.run = slice.memory_size}});
    return;
  }

  const unsigned bits = bits_of(slice.dtype);
  const auto units = [&](const Shape& numbers) {
    std::optional<Shape> result = in_units(numbers, bits);
    if (!result || (bits < 8 && !slice.step.empty() && slice.step.back() != 1)) {
      slice.refuse(fmt::format("is {}, so its rows can be cut only into runs of whole bytes", slice.dtype));
    }
    return std::move(*result);
  };
  const std::size_t dimensions = slice.shape.size();
  const Grid grid{.shape = units(slice.shape),
                  .strides = slice.unit_strides(),
                  .start = slice.start.empty() ? Shape(dimensions) : units(slice.start),
                  .step = slice.step.empty() ? Shape(dimensions, 1) : slice.step};
  const std::uint64_t unit_size = slice.unit_size();
  for (std::size_t i = 0; i < shards.size(); ++i) {
    std::optional<Block> block =
        intersect(grid, units(catalog.start_of(shards[i])), units(catalog.shape_of(shards[i])), unit_size);
    if (block) pieces_.push_back({target, tensor, i, std::move(*block)});
  }
}

}  // namespace longarm::weights
