#pragma once
// Sizes and durations as people write them.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace longarm {

/// As coreutils (`K` and `KiB` are 1024, `KB` is 1000), in any letter case, with a fraction, a space, or in hex.
/// A fraction of a byte is rounded up. Nothing if it isn't a size, or doesn't fit 64 bits.
std::optional<std::uint64_t> parse_size(std::string_view text);

/// `500ms`, `5s`, `2m`, `2min` or `1h`; a bare number is seconds. Rounded up to a millisecond.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

/// Such as "512 B" or "1.5 GiB".
std::string format_size(std::uint64_t bytes);

/// Such as "250 ms" or "1.5 s". Every duration converts to the parameter's type without overflow.
std::string format_duration(std::chrono::duration<double> duration);

/// Such as "1 region" or "3 regions".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace longarm
