#include "server/open_handles.hpp"

#include "base/error.hpp"

namespace longarm::detail {

OpenHandles::~OpenHandles() {
  for (const auto& [id, handle] : handles_) let_go(handle);
}

void OpenHandles::let_go(const Handle& handle) {
  handle.holders().remove(holder_);
  if (handle.region) catalog_.review_mapping(handle.region);
  if (handle.region && !holder_.token.empty()) catalog_.review_grants(handle.region);
}

// It becomes a holder first, so that the grant can't be withdrawn as unused on its way here.
std::shared_ptr<Grant> OpenHandles::add(const Catalog::Found& found, const Tenant& tenant) {
  const std::uint64_t id = found.region->id();
  if (!add(id, {found.region, nullptr}, found.name)) return nullptr;
  std::shared_ptr<Grant> grant;
  try {
    grant = catalog_.grant(found, tenant);
  } catch (const Error&) {
    close(id);
    throw;
  }
  if (!grant) {
    close(id);
  } else if (std::shared_ptr<Grant>& widest = handles_.at(id).grant; !widest || widest->access < grant->access) {
    widest = grant;
  }
  return grant;
}

void OpenHandles::add(const FolderRef& folder, std::string_view name) { add(folder->id, {nullptr, folder}, name); }

bool OpenHandles::add(std::uint64_t id, Handle handle, std::string_view name) {
  const auto [entry, is_new] = handles_.try_emplace(id, std::move(handle));
  if (!entry->second.holders().add(holder_, name)) {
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
  let_go(found->second);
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
