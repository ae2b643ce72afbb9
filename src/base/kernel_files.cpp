#include "base/kernel_files.hpp"

#include <charconv>
#include <fstream>

#include "base/text.hpp"

namespace longarm {

std::optional<std::string> labelled_line(const std::filesystem::path& file, std::string_view label) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(label)) return line.substr(label.size());
  }
  return std::nullopt;
}

std::optional<std::uint64_t> labelled_number(const std::filesystem::path& file, std::string_view label, int base) {
  const std::string line = labelled_line(file, label).value_or("");
  const std::string_view text = trim(line);
  std::uint64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number, base).ec != std::errc()) return std::nullopt;
  return number;
}

}  // namespace longarm
