#include "cli/options/suggestion.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace longarm::cli {
namespace {

/// Whether so many slips turn one into the other. A slip adds, drops or changes a letter, or swaps two.
bool within_slips(std::string_view one, std::string_view other, unsigned slips) {
  const std::size_t same = std::ranges::mismatch(one, other).in1 - one.begin();
  one.remove_prefix(same);
  other.remove_prefix(same);
  if (one.empty() || other.empty()) return one.size() + other.size() <= slips;
  const auto without = [&](std::size_t of_one, std::size_t of_other) {
    return within_slips(one.substr(of_one), other.substr(of_other), slips - 1);
  };
  const bool swapped = one.size() > 1 && other.size() > 1 && one[0] == other[1] && one[1] == other[0];
  return slips > 0 && (without(1, 1) || without(1, 0) || without(0, 1) || (swapped && without(2, 2)));
}

std::string_view without_dashes(std::string_view word) {
  return word.substr(std::min(word.find_first_not_of('-'), word.size()));
}

}  // namespace

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
  const std::string word = lower_case(without_dashes(typed));
  auto nearest = known.end();
  for (unsigned slips = 0; nearest == known.end() && slips <= std::min<std::size_t>(word.size() / 3, 2); ++slips) {
    nearest =
        std::ranges::find_if(known, [&](const auto& one) { return within_slips(word, without_dashes(one), slips); });
  }
  if (nearest == known.end() && word.size() >= 3) {
    nearest = std::ranges::find_if(known, [&](const auto& one) {
      const std::string_view plain = without_dashes(one);
      return plain.starts_with(word) || (plain.size() >= 3 && word.starts_with(plain));
    });
  }
  return nearest == known.end() ? "" : " (did you mean " + quote(*nearest) + "?)";
}

}  // namespace longarm::cli
