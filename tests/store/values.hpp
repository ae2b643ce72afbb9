#pragma once
// Values that show whether they are whole, and whose they are.

#include <cstring>
#include <longarm/bytes.hpp>
#include <string>

#include "base/digest.hpp"

namespace longarm::test {

/// At least 8 bytes. Every word depends on the key, the size and `number`, which is the first word.
inline std::string marked_value(std::string_view key, std::size_t size, std::uint64_t number) {
  std::string value((size + 7) / 8 * 8, '\0');
  std::uint64_t word = quick_hash(key, number * 0x9e3779b97f4a7c15 + size);
  for (std::size_t at = 0; at < size; at += 8) std::memcpy(&value[at], at == 0 ? &number : &++word, 8);
  value.resize(size);
  return value;
}

inline std::uint64_t number_of(std::string_view value) {
  std::uint64_t number = 0;
  value.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

inline bool is_value_of(std::string_view key, std::string_view value) {
  return value.size() >= 8 && value == marked_value(key, value.size(), number_of(value));
}

}  // namespace longarm::test
