#include "cli/options/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::cli {

std::uint64_t to_size(const std::string& text) {
  const auto size = parse_size(text);
  if (!size) fail(Errc::invalid_argument, "{} is not a size; write one like 4096, 64K, 1.5GiB or 0x1000", quote(text));
  return *size;
}

Duration to_duration(const std::string& text) {
  const auto duration = parse_duration(text);
  if (!duration || *duration == 0s) {
    fail(Errc::invalid_argument, "{} is not a duration from 1ms to {}ms; write one like 500ms, 5s or 2min", quote(text),
         Duration::max().count());
  }
  return *duration;
}

unsigned to_number(const std::string& text, unsigned least, unsigned most) {
  const std::string_view digits = trim(text);
  unsigned count = 0;
  const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), count);
  if (error != std::errc() || stop != digits.data() + digits.size() || count < least || count > most) {
    fail(Errc::invalid_argument, "{} is not a whole number from {} to {}", quote(text), least, most);
  }
  return count;
}

unsigned to_count(const std::string& text, unsigned most) { return to_number(text, 1, most); }

bool to_flag(const std::string& text) {
  const std::string word = lower_case(trim(text));
  if (word != "true" && word != "false") fail(Errc::invalid_argument, "{} is neither true nor false", quote(text));
  return word == "true";
}

LogLevel to_log_level(const std::string& text) {
  constexpr std::array<std::string_view, 4> names{"debug", "info", "warning", "error"};
  const auto* found = std::find(names.begin(), names.end(), lower_case(trim(text)));
  if (found == names.end()) {
    fail(Errc::invalid_argument, "{} is not a log level; choose debug, info, warning or error", quote(text));
  }
  return static_cast<LogLevel>(found - names.begin());
}

std::string to_address(const std::string& text) {
  HostAndPort::parse(text);
  return std::string(trim(text));
}

// An unset shell variable must not quietly mean "no token" or "standard output".
std::string to_path(const std::string& text) {
  if (text.empty()) fail(Errc::invalid_argument, "the value is empty");
  return text;
}

}  // namespace longarm::cli
