#pragma once
// The start of a safetensors file: a little-endian 64-bit length, then that much JSON. The tensors' bytes follow.

#include <longarm/weights.hpp>

namespace longarm::weights {

inline constexpr std::uint64_t length_field_size = 8;
/// The format's own limit.
inline constexpr std::uint64_t max_header_size = 100'000'000;

// In memory, each of these takes many times its bytes in a header, so they have limits of their own.
inline constexpr std::size_t max_tensors = 500'000;
inline constexpr std::size_t max_dimensions_in_all = 4 * max_tensors;
inline constexpr std::size_t max_metadata_keys = 65'536;

struct Entry {
  std::string name;
  std::string dtype;
  Shape shape;
  std::uint64_t begin = 0;  ///< From `Header::data_start`.
  std::uint64_t end = 0;

  bool operator==(const Entry&) const = default;
};

struct Header {
  std::vector<Entry> entries;  ///< Sorted by name. Their bytes tile the rest of the file.
  std::map<std::string, std::string> metadata;
  std::uint64_t data_start = 0;

  bool operator==(const Header&) const = default;
};

// In these two, `start` is the start of a peer's file, whose name is only for messages. Both throw `corrupt`.

/// Where the header ends. `start` has the length field, unless the file is shorter than that.
std::uint64_t find_data_start(ConstBytes start, std::uint64_t file_size, std::string_view file);
/// `start` reaches at least as far as `find_data_start` says.
Header parse_header(ConstBytes start, std::uint64_t file_size, std::string_view file);

/// The length field and the JSON, with no padding. All text is UTF-8.
std::string encode_header(const Header& header);
/// Lengthens an encoded header with spaces, so that the data starts at `data_start`.
void pad_header(std::string& encoded, std::uint64_t data_start);

}  // namespace longarm::weights
