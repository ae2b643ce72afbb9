#pragma once
// The small text files of /proc and /sys. One that can't be read gives nothing.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace longarm {

/// The rest of the first line of `file` that starts with `label`.
std::optional<std::string> labelled_line(const std::filesystem::path& file, std::string_view label);
/// The number that this rest starts with.
std::optional<std::uint64_t> labelled_number(const std::filesystem::path& file, std::string_view label, int base = 10);

}  // namespace longarm
