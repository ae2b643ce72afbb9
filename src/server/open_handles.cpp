#include "server/open_handles.hpp"

#include "base/error.hpp"

namespace longarm::detail {

OpenHandles::~OpenHandles() {
  for (const auto& [id, handle] : handles_) handle.holders().remove(holder_);
}

bool OpenHandles::add(const ExportRef& region, const std::shared_ptr<Grant>& grant) {
  if (!add(region->id(), {region, nullptr, grant})) return false;
  if (grant->access == Access::read_write) handles_.at(region->id()).grant = grant;
  return true;
}

void OpenHandles::add(const FolderRef& folder) { add(folder->id, {nullptr, folder}); }

bool OpenHandles::add(std::uint64_t id, Handle handle) {
  const auto [entry, is_new] = handles_.try_emplace(id, std::move(handle));
  if (!entry->second.holders().add(holder_)) {
    if (is_new) handles_.erase(entry);
    return false;
  }
  ++entry->second.count;
  return true;
}

void OpenHandles::close(std::uint64_t id) {
  const auto found = handles_.find(id);
  if (found == handles_.end()) fail(Errc::protocol, "it closed a region or folder that it doesn't have open");
  if (--found->second.count > 0) return;
  found->second.holders().remove(holder_);
  handles_.erase(found);
}

bool OpenHandles::has_region(std::uint64_t id) const {
  const auto found = handles_.find(id);
  return found != handles_.end() && found->second.region;
}

const OpenHandles::Handle& OpenHandles::live_region(std::uint64_t id) const {
  const auto found = handles_.find(id);
  if (found == handles_.end() || !found->second.region) fail(Errc::stale, "the region isn't open");
  if (found->second.region->revoked()) fail(Errc::stale, "the region has been revoked");
  return found->second;
}

}  // namespace longarm::detail
