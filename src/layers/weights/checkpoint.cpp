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

class CheckpointSource final : public Source {
 public:
  /// `regions` has an index into those of `replicas` for each file.
  CheckpointSource(Replicas replicas, std::vector<std::size_t> regions, Waiter waiter)
      : replicas_(std::move(replicas)),
        regions_(std::move(regions)),
        waiter_(std::move(waiter)),
        views_(regions_.size()) {}

  [[nodiscard]] Transport transport() const override { return replicas_.transport(); }

  void read(std::span<ReplicaExtent> extents, const WaitOptions& options) override {
    for (ReplicaExtent& extent : extents) extent.region = regions_[extent.region];
    waiter_.wait(replicas_.async_read_many(extents, options));
  }

  std::shared_ptr<std::byte> view(std::size_t file) override {
    std::unique_lock lock(mutex_);
    if (std::shared_ptr<std::byte> known = views_[file].lock()) return known;
    lock.unlock();
    std::shared_ptr<std::byte> made = replicas_.open(replicas_.regions()[regions_[file]]).view();
    lock.lock();
    views_[file] = made;
    return made;
  }

 private:
  const Replicas replicas_;
  const std::vector<std::size_t> regions_;
  const Waiter waiter_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<std::byte>> views_;  // The tensors of a file share one mapping.
};

class CheckpointOpener {
 public:
  CheckpointOpener(Replicas replicas, Waiter waiter, WaitOptions options)
      : replicas_(std::move(replicas)), waiter_(std::move(waiter)), options_(options) {}

  std::shared_ptr<Loader> open_file() { return open({0}, {}); }

  /// `index` is empty unless the address named one.
  std::shared_ptr<Loader> open_folder(const std::string& folder, const std::string& index) {
    std::vector<std::string> names;
    for (const RegionInfo& region : replicas_.regions()) names.push_back(region.name.substr(folder.size() + 1));
    if (std::any_of(names.begin(), names.end(), [](const auto& name) { return rank_of_file(name).has_value(); })) {
      return nullptr;
    }
    const auto region_of = [&](const std::string& name) -> std::size_t {
      const auto found = std::lower_bound(names.begin(), names.end(), name);
      if (found != names.end() && *found == name) return found - names.begin();
      fail(Errc::not_found, "folder {} lacks {}, which is a part of its model", quote(folder), quote_briefly(name));
    };

    const FileChoice choice = index.empty() ? choose_files(names, folder) : FileChoice{.index = index};
    std::set<std::size_t> regions;
    for (const std::string& name : choice.files) regions.insert(region_of(name));
    std::map<std::string, std::string> weight_map;
    if (!choice.index.empty()) weight_map = read_index(replicas_.regions()[region_of(choice.index)]);
    for (auto& [tensor, file] : weight_map) {
      const std::size_t region = region_of(file);
      regions.insert(region);
      file = replicas_.regions()[region].name;
    }
    return open({regions.begin(), regions.end()}, weight_map);
  }

 private:
  /// Most headers are shorter, so that one read brings those of all the files.
  static constexpr std::uint64_t first_read_size = 32_KiB;

  [[nodiscard]] std::map<std::string, std::string> read_index(const RegionInfo& region) const {
    if (region.size > max_header_size) {
      fail(Errc::corrupt, "{} has {} bytes, and the limit for an index is {}", quote(region.name), region.size,
           max_header_size);
    }
    std::string text(region.size, '\0');
    waiter_.wait(replicas_.async_read(region, 0, text, options_));
    return parse_index(text, region.name);
  }

  std::shared_ptr<Loader> open(std::vector<std::size_t> regions, const std::map<std::string, std::string>& weight_map) {
    std::vector<std::string> starts(regions.size());
    std::vector<ReplicaExtent> extents;
    for (std::size_t i = 0; i < regions.size(); ++i) {
      starts[i].resize(std::min(replicas_.regions()[regions[i]].size, first_read_size));
      extents.push_back({.region = regions[i], .bytes = starts[i]});
    }
    waiter_.wait(replicas_.async_read_many(extents, options_));

    Files files;
    for (std::size_t i = 0; i < regions.size(); ++i) {
      const RegionInfo& region = replicas_.regions()[regions[i]];
      std::string start = std::move(starts[i]);
      const std::size_t have = start.size();
      if (const std::uint64_t needed = find_data_start(start, region.size, region.name); needed > have) {
        start.resize(needed);
        waiter_.wait(replicas_.async_read(region, have, Bytes(start).subspan(have), options_));
      }
      files.push_back(
          std::make_shared<const FileLayout>(FileLayout{.name = region.name,
                                                        .header = parse_header(start, region.size, region.name),
                                                        .identity = identity_of(region)}));
    }
    auto planner = std::make_shared<Planner>(TensorIndex::of_checkpoint(files, weight_map));
    return std::make_shared<Loader>(std::make_shared<VersionRecord>(std::move(files), std::move(planner)),
                                    std::make_shared<CheckpointSource>(replicas_, std::move(regions), waiter_),
                                    waiter_);
  }

  Replicas replicas_;
  Waiter waiter_;
  WaitOptions options_;
};

}  // namespace

std::shared_ptr<Loader> open_checkpoint(const Client& client, std::string_view location,
                                        const WeightsOptions& options) {
  auto [address, name] = Location::parse(location);
  std::string index;
  if (const std::size_t slash = name.rfind('/');
      slash != std::string::npos && name.find(".safetensors.index.", slash) != std::string::npos) {
    index = name.substr(slash + 1);
    name.resize(slash + 1);
  }
  const Waiter waiter(options.while_waiting);
  const Replicas replicas = waiter.wait(
      Replicas::async_open(client, address + "/" + name, {.wait = options.wait, .timeout = options.timeout}));
  CheckpointOpener opener(replicas, waiter, {.timeout = options.timeout});
  if (replicas.regions().front().name == name) return opener.open_file();
  if (name.ends_with('/')) name.pop_back();
  return opener.open_folder(name, index);
}

}  // namespace longarm::weights
