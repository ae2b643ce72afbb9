#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace longarm {

bool is_utf8(std::string_view text);

/// One line that is safe on a terminal: control characters and bytes that aren't UTF-8 become `\xNN`.
std::string printable(std::string_view text);

/// `printable`, in single quotes.
std::string quote(std::string_view text);

/// The names of the first few items, quoted: "'a', 'b' and 7 more", or "none". It doesn't visit the rest.
template <class Items, class NameOf = std::identity>
std::string name_some(const Items& items, NameOf name_of = {}) {
  constexpr std::size_t longest = 300;
  std::string text;
  std::size_t left = items.size();
  for (const auto& item : items) {
    if (text.size() >= longest) return text + " and " + std::to_string(left) + " more";
    if (!text.empty()) text += ", ";
    text += quote(std::invoke(name_of, item));
    --left;
  }
  return text.empty() ? "none" : text;
}

/// Without white space at either end.
std::string_view trim(std::string_view text);

/// With ASCII letters in lower case.
std::string lower_case(std::string_view text);

inline constexpr std::size_t max_name_size = 255;

/// The full name of a member of a folder. The folder with no name is the whole server.
inline std::string join_names(std::string_view folder, std::string_view member) {
  return std::string(folder).append(folder.empty() ? "" : "/").append(member);
}
/// Checks the name of a region or method: 1 to 255 bytes of UTF-8 with no NUL. Throws `invalid_argument`.
void check_name(std::string_view kind, std::string_view name);

}  // namespace longarm
