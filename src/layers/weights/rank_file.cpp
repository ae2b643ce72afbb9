#include "weights/rank_file.hpp"

#include <algorithm>
#include <charconv>

#include <fnmatch.h>
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

constexpr const char* run_key = "longarm.run";
constexpr const char* version_key = "longarm.version";
constexpr const char* started_key = "longarm.started";
/// JSON: {"NAME": {"start": [0, 1024], "whole": [4096, 4096]}, ...}, for the entries that are slices.
constexpr const char* shards_key = "longarm.shards";

/// JSON: ["NAME", ...].
constexpr const char* may_differ_key = "longarm.may_differ";

/// JSON: {"NAME": "the NAME of an entry", ...}, for tensors that have no entry of their own. It may be missing.
constexpr const char* ties_key = "longarm.ties";

void remove_tied_entries(Header& header) {
  std::map<std::uint64_t, std::string> first_at;
  std::string ties;
  std::erase_if(header.entries, [&](const Entry& entry) {
    if (entry.begin == entry.end) return false;
    const auto [first, is_first] = first_at.try_emplace(entry.begin, entry.name);
    if (!is_first)
      ties += fmt::format("{}{}:{}", ties.empty() ? "" : ",", json_string(entry.name), json_string(first->second));
    return !is_first;
  });
  if (!ties.empty()) header.metadata[ties_key] = "{" + ties + "}";
}

std::string list_matches(const Header& header, std::span<const std::string> patterns) {
  std::string names;
  const auto add = [&](const std::string& name) {
    const auto matches = [&](const std::string& pattern) {
      return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    };
    if (std::ranges::any_of(patterns, matches)) names += (names.empty() ? "" : ",") + json_string(name);
  };
  for (const Entry& entry : header.entries) add(entry.name);
  for (const auto& [key, value] : header.metadata) add(key);
  return "[" + names + "]";
}

std::set<std::string, std::less<>> parse_names(std::string_view text, const FileLayout& file) {
  const std::string what = fmt::format("{} of {}", may_differ_key, quote(file.name));
  std::set<std::string, std::less<>> names;
  walk_json(text, what, [&](const JsonValue& value) {
    if (value.kind != (value.path.empty() ? JsonValue::Kind::array : JsonValue::Kind::string) ||
        names.size() > file.header.entries.size() + file.header.metadata.size()) {
      fail(Errc::corrupt, "{} is malformed", what);
    }
    if (!value.path.empty()) names.emplace(value.text);
  });
  return names;
}

template <class Number>
std::optional<Number> parse_decimal(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::vector<Placement> parse_placements(std::string_view text, const FileLayout& file) {
  using Kind = JsonValue::Kind;
  const std::string what = fmt::format("{} of {}", shards_key, quote(file.name));
  const std::vector<Entry>& entries = file.header.entries;
  std::vector<Placement> placements(entries.size());
  std::size_t current = 0;
  std::size_t numbers_in_all = 0;
  walk_json(text, what, [&](const JsonValue& value) {
    constexpr Kind expected[] = {Kind::object, Kind::object, Kind::array, Kind::count};
    const std::size_t depth = value.path.size();
    if (depth >= 2 && value.path[1] != "start" && value.path[1] != "whole") return;
    if (depth >= std::size(expected) || value.kind != expected[depth]) fail(Errc::corrupt, "{} is malformed", what);
    if (depth == 1) {
      const auto before = [&](const Entry& entry) { return entry.name < value.path[0]; };
      current = std::partition_point(entries.begin(), entries.end(), before) - entries.begin();
      if (current == entries.size() || entries[current].name != value.path[0]) {
        fail(Errc::corrupt, "{} names tensor {}, which the file lacks", what, quote_briefly(value.path[0]));
      }
    } else if (depth == 3) {
      Shape& numbers = value.path[1] == "start" ? placements[current].start : placements[current].whole;
      if (numbers.size() == max_dimensions || ++numbers_in_all > 2 * max_dimensions_in_all)
        fail(Errc::corrupt, "{} has too many dimensions", what);
      numbers.push_back(value.count);
    }
  });
  return placements;
}

}  // namespace

std::string rank_file_name(Rank rank) {
  return fmt::format("rank-{:05}-of-{:05}.safetensors", rank.index, rank.world_size);
}

std::string digests_file_name(Rank rank) {
  return fmt::format("rank-{:05}-of-{:05}.digests", rank.index, rank.world_size);
}

std::optional<Rank> rank_of_file(std::string_view name) {
  if (!name.starts_with("rank-") || name.size() != rank_file_name({}).size()) return std::nullopt;
  const auto index = parse_decimal<unsigned>(name.substr(5, 5));
  const auto world_size = parse_decimal<unsigned>(name.substr(14, 5));
  if (!index || !world_size || *index >= *world_size) return std::nullopt;
  const Rank rank{*index, *world_size};
  return name == rank_file_name(rank) ? std::optional(rank) : std::nullopt;
}

std::string version_folder_name(std::string_view name, std::uint64_t version) {
  return fmt::format("{}@{}", name, version);
}

std::string_view FileLayout::digest(std::size_t entry) const {
  if (digests.empty()) return {};
  return std::string_view(digests).substr((entry + 1) * digest_line_size, digest_line_size - 1);
}

Header make_rank_header(Header header, const Stamp& stamp, std::span<const Placement> placements,
                        std::span<const std::string> may_differ) {
  header.metadata[may_differ_key] = list_matches(header, may_differ);
  std::string shards;
  for (std::size_t i = 0; i < placements.size(); ++i) {
    const auto& [start, whole] = placements[i];
    if (start.empty()) continue;
    shards += fmt::format(R"({}{}:{{"start":{}{}}})", shards.empty() ? "" : ",", json_string(header.entries[i].name),
                          format_shape(start), whole.empty() ? "" : R"(,"whole":)" + format_shape(whole));
  }
  header.metadata[shards_key] = "{" + shards + "}";
  header.metadata[run_key] = stamp.run;
  header.metadata[version_key] = std::to_string(stamp.version);
  header.metadata[started_key] = std::to_string(stamp.started);
  remove_tied_entries(header);
  return header;
}

void restore_tied_entries(FileLayout& file) {
  const auto ties = file.header.metadata.extract(ties_key);
  if (!ties) return;
  const std::string what = fmt::format("{} of {}", ties_key, quote(file.name));
  std::vector<Entry>& entries = file.header.entries;
  std::vector<Entry> tied;
  std::size_t dimensions = 0;
  walk_json(ties.mapped(), what, [&](const JsonValue& value) {
    if (value.kind != (value.path.empty() ? JsonValue::Kind::object : JsonValue::Kind::string))
      fail(Errc::corrupt, "{} is malformed", what);
    if (value.path.empty()) return;
    const auto first = std::ranges::lower_bound(entries, value.text, {}, &Entry::name);
    if (first == entries.end() || first->name != value.text)
      fail(Errc::corrupt, "{} names tensor {}, which the file lacks", what, quote_briefly(value.text));
    tied.emplace_back(*first).name = value.path[0];
    dimensions += first->shape.size();
    if (entries.size() + tied.size() > max_tensors || dimensions > max_dimensions_in_all)
      fail(Errc::too_large, "{} has too many tensors", what);
  });
  std::ranges::move(tied, std::back_inserter(entries));
  std::ranges::sort(entries, {}, &Entry::name);
  if (const auto twice = std::ranges::adjacent_find(entries, {}, &Entry::name); twice != entries.end())
    fail(Errc::corrupt, "{} has tensor {} twice", what, quote_briefly(twice->name));
}

FileLayout parse_rank_file(std::string name, Header header) {
  FileLayout file{.name = std::move(name), .header = std::move(header)};
  const auto take_text = [&](const char* key) {
    auto found = file.header.metadata.extract(key);
    if (!found) fail(Errc::corrupt, "{} is named like a publisher's file, but has no {}", quote(file.name), key);
    return std::move(found.mapped());
  };
  const auto take_number = [&](const char* key) {
    const std::string text = take_text(key);
    const auto number = parse_decimal<std::uint64_t>(text);
    if (!number) fail(Errc::corrupt, "{} of {} is {}, not a number", key, quote(file.name), quote_briefly(text));
    return *number;
  };
  file.stamp.run = take_text(run_key);
  file.stamp.version = take_number(version_key);
  file.stamp.started = take_number(started_key);
  restore_tied_entries(file);
  file.placements = parse_placements(take_text(shards_key), file);
  if (file.header.metadata.contains(may_differ_key)) file.may_differ = parse_names(take_text(may_differ_key), file);
  return file;
}

std::string identity_of(const RegionInfo& region) {
  return region.digest.empty() ? std::to_string(region.id) : region.digest;
}

std::string digest_of(ConstBytes bytes) {
  Digest digest;
  digest.add(bytes);
  return digest.text();
}

}  // namespace longarm::weights
