#include "weights/plan.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "weights/dtypes.hpp"

namespace longarm::weights {
namespace {

std::vector<std::size_t> find_ties(std::span<const Tensor> targets) {
  std::vector<std::pair<std::uintptr_t, std::size_t>> by_address;
  by_address.reserve(targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    if (!targets[i].bytes.empty())
      by_address.emplace_back(reinterpret_cast<std::uintptr_t>(targets[i].bytes.data()), i);
  }
  std::sort(by_address.begin(), by_address.end());
  std::vector<std::size_t> ties(targets.size());
  std::iota(ties.begin(), ties.end(), 0);
  for (std::size_t i = 1; i < by_address.size(); ++i) {
    if (by_address[i].first != by_address[i - 1].first) continue;
    const Tensor& a = targets[by_address[i - 1].second];
    const Tensor& b = targets[by_address[i].second];
    if (a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides) {
      ties[by_address[i].second] = ties[by_address[i - 1].second];
    }
  }
  return ties;
}

void check_target(const Slice& slice, const TensorInfo& tensor) {
  slice.check();
  if (slice.dtype != tensor.dtype)
    slice.refuse(fmt::format("is {}, but the memory for it is {}", tensor.dtype, slice.dtype));
  const Shape& expected = slice.start.empty() ? slice.shape : slice.whole.empty() ? tensor.shape : slice.whole;
  if (expected != tensor.shape || slice.shape.size() != tensor.shape.size()) {
    slice.refuse(fmt::format("has the shape {}, but the memory for it has {}", format_shape(tensor.shape),
                             format_shape(slice.whole.empty() ? slice.shape : slice.whole)));
  }
  slice.check_inside(tensor.shape);
  if (slice.strides.empty() || has_no_elements(slice.shape)) return;
  const Shape units = slice.unit_shape();
  for (std::size_t d = 0; d < units.size(); ++d) {
    if (units[d] > 1 && slice.strides[d] < slice.unit_size()) slice.refuse("has memory in which elements overlap");
  }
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
    const auto points_before = [&](std::uint64_t index) {
      return index <= grid.start[d] ? 0 : std::min((index - grid.start[d] - 1) / grid.step[d] + 1, grid.shape[d]);
    };
    const std::uint64_t first = points_before(start[d]);
    const std::uint64_t count = points_before(start[d] + shape[d]) - first;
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

Plan::Plan(const Catalog& catalog, std::span<const Tensor> targets) : ties_(find_ties(targets)), filled_by_(ties_) {
  slices_.reserve(targets.size());
  std::vector<std::optional<std::size_t>> tensors;
  for (std::size_t target = 0; target < targets.size(); ++target) {
    const Slice& slice = slices_.emplace_back(targets[target]);
    // Names often come in the catalog's order, which saves a search.
    const std::size_t next = target > 0 && tensors.back() ? *tensors.back() + 1 : 0;
    const bool is_next = next < catalog.tensors().size() && catalog.tensors()[next].name == slice.name;
    if (!tensors.emplace_back(is_next ? next : catalog.find(slice.name))) continue;
    check_target(slice, catalog.tensors()[*tensors.back()]);
    filled_by_[ties_[target]] = target;  // Of tied tensors the last counts, as if they were loaded in order.
  }
  pieces_.reserve(targets.size());
  for (std::size_t target = 0; target < targets.size(); ++target) {
    filled_by_[target] = filled_by_[ties_[target]];
    if (filled_by_[target] != target) continue;
    add_pieces(catalog, target, tensors[target] ? *tensors[target] : catalog.at(targets[target].name));
  }
}

bool Plan::fits(std::span<const Tensor> targets) const {
  return std::equal(slices_.begin(), slices_.end(), targets.begin(), targets.end(),
                    [](const Slice& slice, const Tensor& target) { return slice.describes(target); }) &&
         ties_ == find_ties(targets);
}

void Plan::add_pieces(const Catalog& catalog, std::size_t target, std::size_t tensor) {
  const Slice& slice = slices_[target];
  if (has_no_elements(slice.shape)) return;
  const std::vector<Shard>& shards = catalog.shards(tensor);
  if (shards.size() == 1 && slice.strides.empty() && slice.shape == shards.front().shape) {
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
    std::optional<Block> block = bits >= 8 ? intersect(grid, shards[i].start, shards[i].shape, unit_size)
                                           : intersect(grid, units(shards[i].start), units(shards[i].shape), unit_size);
    if (block) pieces_.push_back({target, tensor, i, std::move(*block)});
  }
}

}  // namespace longarm::weights
