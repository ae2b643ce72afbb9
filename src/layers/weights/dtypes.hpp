#pragma once
// The element types of safetensors, and arithmetic on shapes.

#include <longarm/weights.hpp>
#include <optional>

namespace longarm::weights {

inline constexpr std::size_t max_dimensions = 64;

/// 0 if safetensors has no such type.
unsigned bits_of(std::string_view dtype);

/// The packed size. Nothing if that isn't a whole number of bytes, or if the dimensions other than 0 multiply to
/// 2^63 bits or more; so no stride or offset in a tensor that has a size can overflow.
std::optional<std::uint64_t> size_of(const Shape& shape, unsigned bits);

bool has_no_elements(const Shape& shape);

/// The elements of a shape that has a size.
std::uint64_t count_of(const Shape& shape);

/// In row-major order.
Shape packed_strides(const Shape& shape, std::uint64_t element_size);

/// Such as "[768, 3072]".
std::string format_shape(const Shape& shape);

}  // namespace longarm::weights
