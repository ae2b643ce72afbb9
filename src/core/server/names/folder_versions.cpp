#include "server/names/folder_versions.hpp"

#include "wire/messages.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {

FolderRef FolderVersions::version_of(const std::vector<RegionInfo>& listed, std::vector<ServedRegionRef> members) {
  const std::uint64_t id = wire::folder_id(listed);
  if (FolderRef known = find(id)) return known;

  auto made = std::make_unique<FolderVersion>();
  made->id = id;
  made->listing = wire::encode_regions(listed);
  made->names.reserve(listed.size());
  for (const RegionInfo& member : listed) made->names.push_back(member.name);
  made->members = std::move(members);
  FolderRef version(made.release(), [table = weak_from_this()](const FolderVersion* last) {
    std::unique_ptr<const FolderVersion> garbage(last);
    if (const auto self = table.lock()) {
      self->forget(last->id);
      self->reclaimer_->drop(std::move(garbage));
    }
  });
  const std::lock_guard lock(mutex_);
  std::weak_ptr<const FolderVersion>& entry = versions_[id];
  if (FolderRef made_meanwhile = entry.lock()) return made_meanwhile;
  entry = version;
  return version;
}

void FolderVersions::forget(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (const auto found = versions_.find(id); found != versions_.end() && found->second.expired()) {
    versions_.erase(found);
  }
}

FolderRef FolderVersions::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = versions_.find(id);
  return found == versions_.end() ? nullptr : found->second.lock();
}

std::vector<FolderRef> FolderVersions::all() const {
  std::vector<FolderRef> versions;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, known] : versions_) {
    if (FolderRef version = known.lock()) versions.push_back(std::move(version));
  }
  return versions;
}

}  // namespace longarm::detail
