#include "weights/dtypes.hpp"

#include <algorithm>
#include <numeric>

namespace longarm::weights {

unsigned bits_of(std::string_view dtype) {
  static constexpr std::pair<std::string_view, unsigned> types[] = {
      {"BF16", 16},   {"F32", 32},    {"F16", 16},        {"F64", 64},       {"C64", 64},    {"BOOL", 8},
      {"I8", 8},      {"U8", 8},      {"I16", 16},        {"U16", 16},       {"I32", 32},    {"U32", 32},
      {"I64", 64},    {"U64", 64},    {"F8_E4M3", 8},     {"F8_E5M2", 8},    {"F8_E8M0", 8}, {"F4", 4},
      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}};
  for (const auto& [name, bits] : types) {
    if (name == dtype) return bits;
  }
  return 0;
}

std::optional<std::uint64_t> size_of(const Shape& shape, unsigned bits) {
  std::int64_t total = bits;
  for (const std::uint64_t length : shape) {
    if (length != 0 && __builtin_mul_overflow(total, length, &total)) return std::nullopt;
  }
  if (has_no_elements(shape)) return 0;
  if (total % 8 != 0) return std::nullopt;
  return total / 8;
}

bool has_no_elements(const Shape& shape) { return std::find(shape.begin(), shape.end(), 0U) != shape.end(); }

std::uint64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies());
}

Shape packed_strides(const Shape& shape, std::uint64_t element_size) {
  Shape strides(shape.size());
  for (std::size_t d = shape.size(); d-- > 0; element_size *= shape[d]) strides[d] = element_size;
  return strides;
}

std::string format_shape(const Shape& shape) {
  std::string text = "[";
  for (const std::uint64_t length : shape) {
    if (text.size() > 1) text += ", ";
    text += std::to_string(length);
  }
  return text + "]";
}

}  // namespace longarm::weights
