#include "base/text.hpp"

#include <openssl/asn1.h>
#include <algorithm>

#include "base/error.hpp"

namespace longarm {
namespace {

struct Character {
  std::size_t length = 0;  // 0 if the bytes aren't UTF-8.
  char32_t code = 0;
};

Character first_character(std::string_view text) {
  unsigned long code = 0;
  const int length =
      UTF8_getc(reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.substr(0, 4).size()), &code);
  if (length <= 0 || code > 0x10ffff) return {};
  return {static_cast<std::size_t>(length), static_cast<char32_t>(code)};
}

// C0 and C1 controls, line separators, and the marks that reorder text.
bool is_control(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const std::size_t length = first_character(text).length;
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string line;
  while (!text.empty()) {
    const Character character = first_character(text);
    if (character.length == 0 || is_control(character.code)) {
      line += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
      text.remove_prefix(1);
    } else {
      line += text.substr(0, character.length);
      text.remove_prefix(character.length);
    }
  }
  return line;
}

std::string quote(std::string_view text) { return "'" + printable(text) + "'"; }

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n\v\f";
  const std::size_t start = text.find_first_not_of(space);
  if (start == std::string_view::npos) return {};
  return text.substr(start, text.find_last_not_of(space) - start + 1);
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  std::transform(lowered.begin(), lowered.end(), lowered.begin(),
                 [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; });
  return lowered;
}

void check_name(std::string_view kind, std::string_view name) {
  if (name.empty()) fail(Errc::invalid_argument, "a {} name can't be empty", kind);
  if (name.size() > max_name_size) {
    fail(Errc::invalid_argument, "{} name {}... is {} bytes long, but the limit is {}", kind, quote(name.substr(0, 40)),
         name.size(), max_name_size);
  }
  const bool is_ascii =
      std::all_of(name.begin(), name.end(), [](char byte) { return static_cast<signed char>(byte) > 0; });
  if (!is_ascii && (!is_utf8(name) || name.find('\0') != std::string_view::npos)) {
    fail(Errc::invalid_argument, "{} name {} must be UTF-8 with no NUL", kind, quote(name));
  }
}

}  // namespace longarm
