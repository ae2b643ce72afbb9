// What a catalog tells `list` and `status`.

#include <algorithm>
#include <tuple>

#include "server/names/catalog.hpp"

namespace longarm::detail {

std::vector<RegionInfo> Catalog::list() const {
  std::vector<RegionInfo> regions;
  const std::lock_guard lock(mutex_);
  regions.reserve(names_.size());
  for (const auto& [name, region] : names_) regions.push_back(region->info(name));
  return regions;
}

std::vector<HeldRegion> Catalog::held() const {
  std::vector<std::uint64_t> named;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [name, region] : names_) named.push_back(region->id());
  }
  std::ranges::sort(named);
  const std::vector<RegionTable::Match> nameless = regions_->all_but(named);
  if (nameless.empty()) return {};

  // A large folder with many holders would otherwise give the product of the two.
  const std::size_t most_holders = std::max<std::size_t>(4, 100'000 / nameless.size());
  std::unordered_map<const ServedRegion*, std::set<std::string>> peers;
  const auto note = [&](std::set<std::string>& known, const std::vector<Holder>& holders) {
    for (const Holder& holder : holders) {
      if (known.size() < most_holders) known.insert(holder.peer);
    }
  };
  for (const auto& match : nameless) note(peers[match.region.get()], match.region->holders().list(most_holders));
  for (const FolderRef& version : versions_->all()) {
    const std::vector<Holder> holders = version->holders.list(most_holders);
    if (holders.empty()) continue;
    for (const ServedRegionRef& member : version->members) {
      if (const auto known = peers.find(member.get()); known != peers.end()) note(known->second, holders);
    }
  }

  std::vector<HeldRegion> regions;
  for (const auto& match : nameless) {
    const std::set<std::string>& holders = peers[match.region.get()];
    if (holders.empty() || match.names.empty() || match.region->revoked()) continue;
    if (!present_names(*match.region).empty()) continue;  // It was published after the first look.
    regions.push_back({match.region->info(match.names.back()), {holders.begin(), holders.end()}});
  }
  std::ranges::sort(regions, {}, [](const HeldRegion& each) { return std::tie(each.region.name, each.region.id); });
  return regions;
}

}  // namespace longarm::detail
