#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace longarm {

bool is_utf8(std::string_view text);

/// One line that is safe on a terminal: control characters and bytes that aren't UTF-8 become `\xNN`.
std::string printable(std::string_view text);

/// `printable`, in single quotes.
std::string quote(std::string_view text);

/// The first few of some names, quoted: "'a', 'b' and 7 more", or "none".
std::string name_some(const std::vector<std::string_view>& names);

/// Without white space at either end.
std::string_view trim(std::string_view text);

/// With ASCII letters in lower case.
std::string lower_case(std::string_view text);

inline constexpr std::size_t max_name_size = 255;

/// Checks the name of a region or method: 1 to 255 bytes of UTF-8 with no NUL. Throws `invalid_argument`.
void check_name(std::string_view kind, std::string_view name);

}  // namespace longarm
