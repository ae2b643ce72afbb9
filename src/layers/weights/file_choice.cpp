#include "weights/file_choice.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "weights/header.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

constexpr std::string_view file_suffix = ".safetensors";

/// With no index, only names such as "model-00001-of-00004.safetensors" tell that a file is missing.
void check_no_part_is_missing(const std::vector<std::string>& files, std::string_view folder) {
  std::map<std::pair<std::string_view, unsigned>, unsigned> found;  // By the name before the numbers, and the total.
  for (const std::string_view file : files) {
    const std::string_view stem = file.substr(0, file.size() - file_suffix.size());
    const std::size_t of = stem.rfind("-of-");
    if (of == std::string_view::npos || of == 0) continue;
    unsigned total = 0;
    const char* const end = stem.data() + stem.size();
    if (std::from_chars(stem.data() + of + 4, end, total).ptr != end) continue;
    ++found[{stem.substr(0, stem.find_last_not_of("0123456789", of - 1) + 1), total}];
  }
  for (const auto& [series, count] : found) {
    if (count >= series.second) continue;
    fail(Errc::not_found, "folder {} has only {} of the {} files whose names start with {}", quote(folder), count,
         series.second, quote(series.first));
  }
}

}  // namespace

FileChoice choose_files(const std::vector<std::string>& names, std::string_view folder) {
  std::vector<std::string> files;
  std::vector<std::string> indexes;
  std::set<std::string> subfolders;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (const std::size_t slash = name.rfind('/'); slash != std::string::npos) {
      if (name.ends_with(file_suffix)) subfolders.insert(fmt::format("{}/{}", folder, name.substr(0, slash)));
    } else if (name.ends_with(file_suffix)) {
      files.push_back(name);
    } else if (name.ends_with(index_suffix)) {
      indexes.push_back(name);
    }
  }

  // In the order in which transformers and diffusers look.
  for (const std::string_view stem : {"model", "diffusion_pytorch_model"}) {
    const std::string file = fmt::format("{}{}", stem, file_suffix);
    const std::string index = fmt::format("{}{}", stem, index_suffix);
    if (std::binary_search(files.begin(), files.end(), file)) return {.files = {file}};
    if (std::binary_search(indexes.begin(), indexes.end(), index)) return {.index = index};
  }
  if (indexes.size() == 1) return {.index = indexes.front()};
  if (indexes.size() > 1) {
    fail(Errc::invalid_argument, "folder {} has several models: {}; add the name of one to the address", quote(folder),
         name_some(indexes));
  }
  if (files.empty() && !subfolders.empty()) {
    fail(Errc::not_found, "folder {} has safetensors files only in its subfolders; open one of {}", quote(folder),
         name_some(subfolders));
  }
  if (files.empty())
    fail(Errc::not_found, "folder {} has no safetensors file; it has {}", quote(folder), name_some(names));

  const auto is_second_copy = [](const std::string& file) { return file.starts_with("consolidated"); };
  if (!std::all_of(files.begin(), files.end(), is_second_copy)) std::erase_if(files, is_second_copy);
  check_no_part_is_missing(files, folder);
  return {.files = files};
}

std::map<std::string, std::string> parse_index(std::string_view text, std::string_view file) {
  std::map<std::string, std::string> files;
  walk_json(text, quote(file), [&](const JsonValue& value) {
    if (value.path.empty() || value.path[0] != "weight_map") return;
    if (value.kind != (value.path.size() == 1 ? JsonValue::Kind::object : JsonValue::Kind::string)) {
      fail(Errc::corrupt, "the weight_map of {} must map names of tensors to names of files", quote(file));
    }
    if (value.path.size() == 2) files[value.path[1]] = value.text.substr(value.text.starts_with("./") ? 2 : 0);
    if (files.size() > 4 * max_tensors)
      fail(Errc::too_large, "{} names more than {} tensors, which is the limit", quote(file), 4 * max_tensors);
  });
  if (files.empty()) fail(Errc::corrupt, "{} has no weight_map, or an empty one", quote(file));
  return files;
}

}  // namespace longarm::weights
