#include "base/units.hpp"

#include <fmt/core.h>

#include <charconv>
#include <limits>

#include "base/text.hpp"

namespace longarm {
namespace {

__extension__ using Wide = unsigned __int128;

/// An exact decimal number, and the unit that follows it.
struct Quantity {
  Wide numerator = 0;
  Wide denominator = 1;
  std::string_view unit;

  [[nodiscard]] std::optional<std::uint64_t> times(std::uint64_t factor) const {
    const Wide product = (numerator * factor + denominator - 1) / denominator;
    if (product > std::numeric_limits<std::uint64_t>::max()) return std::nullopt;
    return static_cast<std::uint64_t>(product);
  }
};

std::optional<Quantity> parse_quantity(std::string_view text) {
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  if (number.empty() || number == "." || number.find('.') != number.rfind('.')) return std::nullopt;
  Quantity quantity{.unit = trim(text.substr(number.size()))};
  bool in_fraction = false;
  for (const char digit : number) {
    if (digit == '.') {
      in_fraction = true;
      continue;
    }
    quantity.numerator = quantity.numerator * 10 + static_cast<unsigned>(digit - '0');
    if (in_fraction) quantity.denominator *= 10;
    if (std::max(quantity.numerator, quantity.denominator) > std::numeric_limits<std::uint64_t>::max()) return {};
  }
  return quantity;
}

std::optional<std::uint64_t> size_factor(std::string_view unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t power = std::string_view("kmgtpe").find(unit[0]);
  const std::string_view rest = unit.substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "i" || rest == "ib" || rest == "b")) return {};
  std::uint64_t factor = 1;
  for (std::size_t step = 0; step <= power; ++step) factor *= rest == "b" ? 1000U : 1024U;
  return factor;
}

std::optional<std::uint64_t> duration_factor(std::string_view unit) {
  if (unit == "ms") return 1;
  if (unit.empty() || unit == "s" || unit == "sec") return 1000;
  if (unit == "m" || unit == "min") return 60'000;
  if (unit == "h") return 3'600'000;
  return std::nullopt;
}

std::string short_decimal(double value) {
  std::string text = fmt::format("{:.{}f}", value, value < 10 ? 2 : 1);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.back() == '.') text.pop_back();
  return text;
}

}  // namespace

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const std::string lowered = lower_case(trim(text));
  if (lowered.starts_with("0x")) {
    std::uint64_t value = 0;
    const char* end = lowered.data() + lowered.size();
    const auto [stop, error] = std::from_chars(lowered.data() + 2, end, value, 16);
    return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
  }
  const auto quantity = parse_quantity(lowered);
  if (!quantity) return std::nullopt;
  const auto factor = size_factor(quantity->unit);
  return factor ? quantity->times(*factor) : std::nullopt;
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const std::string lowered = lower_case(trim(text));
  const auto quantity = parse_quantity(lowered);
  if (!quantity) return std::nullopt;
  const auto factor = duration_factor(quantity->unit);
  const auto count = factor ? quantity->times(*factor) : std::nullopt;
  if (!count || *count > std::uint64_t{std::numeric_limits<std::int64_t>::max()}) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes) / 1024;
  std::size_t power = 0;
  for (; value >= 1024; ++power) value /= 1024;
  return fmt::format("{} {}iB", short_decimal(value), "KMGTPE"[power]);
}

std::string format_duration(std::chrono::duration<double> duration) {
  const double seconds = duration.count();
  return seconds < 1 ? short_decimal(seconds * 1000) + " ms" : short_decimal(seconds) + " s";
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace longarm
