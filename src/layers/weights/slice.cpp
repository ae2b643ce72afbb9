#include "weights/slice.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

/// Adds `(count - 1) * spacing`, and returns false on overflow.
bool add_distance(std::uint64_t& total, std::uint64_t count, std::uint64_t spacing) {
  std::uint64_t distance = 0;
  return !__builtin_mul_overflow(count - 1, spacing, &distance) && !__builtin_add_overflow(total, distance, &total);
}

}  // namespace

void Slice::check() const {
  const unsigned bits = bits_of(dtype);
  if (bits == 0) refuse(fmt::format("has the dtype {}, which safetensors lacks", quote_briefly(dtype)));
  if (shape.size() > max_dimensions) {
    refuse(fmt::format("has {} dimensions, and the limit is {}", shape.size(), max_dimensions));
  }
  for (const Shape* numbers : {&strides, &start, &step, &whole}) {
    if (numbers->empty() || numbers->size() == shape.size()) continue;
    refuse(fmt::format("has {} dimensions, but its strides, start, step or whole shape has {}", shape.size(),
                       numbers->size()));
  }
  if (has_no_elements(step)) refuse("has a step of 0");
  if (start.empty() && !step.empty()) refuse("has a step but no start");
  if (start.empty() && !whole.empty() && whole != shape) refuse("is a part of its whole shape, but has no start");
  const std::optional<std::uint64_t> size = size_of(shape, bits);
  if (!size) refuse(fmt::format("is {} {}, whose size overflows or is not whole bytes", dtype, format_shape(shape)));
  if (!whole.empty()) check_inside(whole);

  std::uint64_t needed = *size;
  if (!strides.empty() && needed > 0) {
    const std::optional<Shape> units = in_units(shape, bits);
    if (!units) refuse("has strides, but rows that are not whole bytes");
    needed = unit_size();
    for (std::size_t d = 0; d < shape.size(); ++d) {
      if (!add_distance(needed, (*units)[d], strides[d])) refuse("has strides that overflow");
    }
  }
  if (strides.empty() ? memory_size != needed : memory_size < needed) {
    refuse(fmt::format("is {} {}, which takes {} bytes, but its memory has {}", dtype, format_shape(shape), needed,
                       memory_size));
  }
}

void Slice::check_inside(const Shape& tensor) const {
  for (std::size_t d = 0; d < start.size(); ++d) {
    std::uint64_t last = start[d];
    if (shape[d] == 0 ? last <= tensor[d]
                      : add_distance(last, shape[d], step.empty() ? 1 : step[d]) && last < tensor[d]) {
      continue;
    }
    refuse(fmt::format("has the shape {}, which a slice of {} from {} goes past", format_shape(tensor),
                       format_shape(shape), format_shape(start)),
           Errc::out_of_range);
  }
}

std::uint64_t Slice::unit_size() const { return (bits_of(dtype) + 7) / 8; }

Shape Slice::unit_shape() const {
  std::optional<Shape> units = in_units(shape, bits_of(dtype));
  return units ? std::move(*units) : Shape{memory_size};
}

Shape Slice::unit_strides() const { return strides.empty() ? packed_strides(unit_shape(), unit_size()) : strides; }

Block Slice::packing() const {
  if (strides.empty() || has_no_elements(shape)) return {.run = memory_size};
  const Shape units = unit_shape();
  const Shape packed = packed_strides(units, unit_size());
  Block block{.run = unit_size()};
  for (std::size_t d = 0; d < units.size(); ++d) block.axes.push_back({units[d], strides[d], packed[d]});
  block.simplify();
  return block;
}

Block Slice::unpacking() const {
  Block block = packing();
  for (Axis& axis : block.axes) std::swap(axis.from_stride, axis.to_stride);
  return block;
}

void Slice::refuse(std::string_view fault, Errc code) const { fail(code, "tensor {} {}", quote_briefly(name), fault); }

std::optional<Shape> in_units(Shape numbers, unsigned bits) {
  if (bits >= 8) return numbers;
  if (numbers.empty() || numbers.back() * bits % 8 != 0) return std::nullopt;
  numbers.back() = numbers.back() * bits / 8;
  return numbers;
}

}  // namespace longarm::weights
