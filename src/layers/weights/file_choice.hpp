#pragma once
// Which files of a folder make up its model. Folders often hold the same weights twice, or other models below them.

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace longarm::weights {

inline constexpr std::string_view index_suffix = ".safetensors.index.json";

/// One of the two is set.
struct FileChoice {
  std::string index{};
  std::vector<std::string> files{};
};

/// `names` are within `folder`, and sorted. Throws `not_found` if there is no model or a part of it is missing, and
/// `invalid_argument` if there are several.
FileChoice choose_files(const std::vector<std::string>& names, std::string_view folder);

/// The `weight_map` of an index: the file of each tensor. Throws `corrupt`.
std::map<std::string, std::string> parse_index(std::string_view text, std::string_view file);

}  // namespace longarm::weights
