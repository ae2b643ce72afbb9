#include "weights/served_folders.hpp"

namespace longarm::weights {

std::shared_ptr<ServedFolders> ServedFolders::of(Server& server, const std::string& name) {
  static std::mutex mutex;
  static std::map<std::pair<const Server*, std::string>, std::weak_ptr<ServedFolders>> all;
  const std::lock_guard lock(mutex);
  std::erase_if(all, [](const auto& item) { return item.second.expired(); });
  std::weak_ptr<ServedFolders>& known = all[{&server, name}];
  std::shared_ptr<ServedFolders> folders = known.lock();
  if (!folders) known = folders = std::make_shared<ServedFolders>(server);
  return folders;
}

void ServedFolders::put(const std::string& folder, Rank rank, const SnapshotMemory& memory) {
  const std::lock_guard lock(mutex_);
  std::map<Rank, SnapshotMemory>& ranks = folders_[folder];
  std::erase_if(ranks, [&](const auto& other) { return other.first.world_size != rank.world_size; });
  ranks.insert_or_assign(rank, memory);
  serve(folder);
}

void ServedFolders::remove(const std::string& folder, Rank rank, const SnapshotMemory& memory) {
  const std::lock_guard lock(mutex_);
  const auto found = folders_.find(folder);
  if (found == folders_.end()) return;
  const auto served = found->second.find(rank);
  if (served == found->second.end() || served->second.file.bytes().data() != memory.file.bytes().data()) return;
  found->second.erase(served);
  serve(folder);
  if (found->second.empty()) folders_.erase(found);
}

void ServedFolders::revoke_leftovers(const std::string& name, Rank rank) {
  const std::lock_guard lock(mutex_);
  for (const RegionInfo& region : server_.status().regions) {
    if (!region.name.starts_with(name + '@')) continue;
    const std::size_t slash = region.name.find_first_not_of("0123456789", name.size() + 1);
    if (slash == std::string::npos || region.name[slash] != '/') continue;
    const std::optional<Rank> old = rank_of_file(std::string_view(region.name).substr(slash + 1));
    if (!old || (old->world_size == rank.world_size && old->index != rank.index)) continue;
    const std::string folder = region.name.substr(0, slash);
    server_.revoke(region.name);
    server_.revoke(folder + '/' + digests_file_name(*old));
    if (const auto found = folders_.find(folder); found != folders_.end()) found->second.erase(*old);
    if (const auto found = folders_.find(name); found != folders_.end()) found->second.erase(*old);
  }
  std::erase_if(folders_, [](const auto& folder) { return folder.second.empty(); });
}

void ServedFolders::serve(const std::string& folder) {
  std::map<std::string, Region> regions;
  for (const auto& [rank, memory] : folders_[folder]) {
    regions.emplace(rank_file_name(rank), memory.file);
    regions.emplace(digests_file_name(rank), memory.digests);
  }
  server_.publish_folder(folder, regions);
}

}  // namespace longarm::weights
