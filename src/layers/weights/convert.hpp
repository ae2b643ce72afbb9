#pragma once
// Conversion between floating-point types, with the results of torch: by way of F32, and rounding to the nearest even.

#include <cstddef>
#include <string_view>

namespace longarm::weights {

/// F64, F32, F16, BF16, and the 8-bit floats that have a mantissa.
bool is_convertible(std::string_view dtype);

/// Both types are convertible, and the memory is the host's.
void convert(std::string_view from_dtype, const std::byte* from, std::string_view to_dtype, std::byte* to,
             std::size_t count);

}  // namespace longarm::weights
