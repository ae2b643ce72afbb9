#include "weights/checkpoint.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "weights/file_choice.hpp"
#include "weights/json_walk.hpp"

namespace longarm::weights {
namespace {

using replica::ReplicaReader;

/// Most headers are shorter, so that one read brings those of all the files.
constexpr std::uint64_t first_read_size = 32_KiB;

Operation<void> read_into(ReplicaReader& reader, std::size_t region, std::uint64_t offset, Bytes into,
                          WaitOptions options) {
  return reader.read({{region, offset, into}}, options);
}

Operation<std::shared_ptr<Loader>> open_files(std::shared_ptr<ReplicaReader> reader, std::vector<std::size_t> regions,
                                              const std::map<std::string, std::string>& weight_map,
                                              WaitOptions options) {
  std::vector<std::string> starts(regions.size());
  std::vector<ReplicaExtent> extents;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    starts[i].resize(std::min(reader->regions()[regions[i]].size, first_read_size));
    extents.push_back({.region = regions[i], .bytes = starts[i]});
  }
  co_await reader->read(std::move(extents), options);

  Files files;
  for (std::size_t i = 0; i < regions.size(); ++i) {
    const RegionInfo& region = reader->regions()[regions[i]];
    std::string start = std::move(starts[i]);
    const std::size_t have = start.size();
    if (const std::uint64_t needed = find_data_start(start, region.size, region.name); needed > have) {
      start.resize(needed);
      co_await read_into(*reader, regions[i], have, Bytes(start).subspan(have), options);
    }
    FileLayout file{region.name, parse_header(start, region.size, region.name), identity_of(region)};
    restore_tied_entries(file);
    files.push_back(std::make_shared<const FileLayout>(std::move(file)));
  }
  auto planner = std::make_shared<Planner>(TensorIndex::of_checkpoint(files, weight_map));
  FileSource source{reader, std::move(regions), reader->contents().origin.first->transport()};
  co_return std::make_shared<Loader>(std::make_shared<VersionRecord>(std::move(files), std::move(planner)),
                                     std::move(source));
}

}  // namespace

Operation<std::shared_ptr<Loader>> open_checkpoint(Client client, std::string_view location, OpenOptions options) {
  Location parts = Location::parse(location);
  std::string& folder = parts.region;
  FileChoice choice;
  if (const std::size_t slash = folder.rfind('/');
      slash != std::string::npos && folder.find(".safetensors.index.", slash) != std::string::npos) {
    choice.index = folder.substr(slash + 1);
    folder.resize(slash + 1);
  }
  const std::string wanted = parts.address + "/" + folder;
  replica::Contents contents = co_await replica::find_contents(client, wanted, options);
  const auto reader = std::make_shared<ReplicaReader>(std::move(contents));
  const std::vector<RegionInfo>& served = reader->regions();
  const WaitOptions waiting{options.timeout};
  std::set<std::size_t> regions;
  std::map<std::string, std::string> weight_map;
  if (served.front().name == folder) {
    regions.insert(0);
  } else {
    if (folder.ends_with('/')) folder.pop_back();
    std::vector<std::string> names;
    names.reserve(served.size());
    for (const RegionInfo& region : served) names.push_back(region.name.substr(folder.size() + 1));
    if (std::ranges::any_of(names, [](const auto& name) { return rank_of_file(name).has_value(); })) co_return nullptr;
    const auto region_of = [&](const std::string& name) -> std::size_t {
      const auto found = std::ranges::lower_bound(names, name);
      if (found != names.end() && *found == name) return found - names.begin();
      fail(Errc::not_found, "folder {} lacks {}, which is a part of its model", quote(folder), quote_briefly(name));
    };
    if (choice.index.empty()) choice = choose_files(names, folder);
    for (const std::string& name : choice.files) regions.insert(region_of(name));
    if (!choice.index.empty()) {
      const RegionInfo& index = served[region_of(choice.index)];
      if (index.size > max_header_size)
        fail(Errc::corrupt, "{} has {} bytes, and the limit for an index is {}", quote(index.name), index.size,
             max_header_size);
      std::string text(index.size, '\0');
      co_await read_into(*reader, region_of(choice.index), 0, text, waiting);
      weight_map = parse_index(text, index.name);
    }
    for (auto& [tensor, file] : weight_map) file = served[*regions.insert(region_of(file)).first].name;
  }
  Operation<std::shared_ptr<Loader>> opening =
      open_files(reader, {regions.begin(), regions.end()}, weight_map, waiting);
  co_return co_await opening;
}

}  // namespace longarm::weights
