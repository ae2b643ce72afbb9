#include "server/names/catalog.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

Catalog::Catalog(const std::shared_ptr<Reclaimer>& reclaimer)
    : reclaimer_(reclaimer),
      status_(std::make_shared<StatusPage>()),
      regions_(std::make_shared<RegionTable>(status_, reclaimer)),
      versions_(std::make_shared<FolderVersions>(reclaimer)) {}

Catalog::Displaced::~Displaced() {
  for (const ServedRegionRef& region : regions) catalog.review_grants(region);
}

class Catalog::Publishing {
 public:
  Publishing(Catalog& catalog, std::string_view name) : catalog_(catalog) {
    const std::lock_guard lock(catalog_.mutex_);
    place_ = catalog_.being_published_.insert(catalog_.being_published_.end(), name);
  }
  Publishing(const Publishing&) = delete;
  Publishing& operator=(const Publishing&) = delete;
  ~Publishing() {
    const std::lock_guard lock(catalog_.mutex_);
    catalog_.being_published_.erase(place_);
  }

 private:
  Catalog& catalog_;
  std::list<std::string_view>::iterator place_;
};

void Catalog::publish(std::string_view name, const Region& region) {
  check_name("region", name);
  const Publishing publishing(*this, name);
  const std::string key(name);
  while (true) {
    const ServedRegionRef prepared = prepare(region, name);
    Displaced displaced{*this};
    const std::lock_guard lock(mutex_);
    if (prepared->revoked()) continue;
    ServedRegionRef& named = names_[key];
    if (named == prepared) return;
    displaced.regions.push_back(prepared);  // It may have had no name, which left its grants as they were.
    if (named) displaced.regions.push_back(named);
    named = prepared;
    watches_.fire(name);
    return folders_changed(name, displaced);
  }
}

void Catalog::publish_folder(std::string_view name, const std::map<std::string, Region>& regions, bool keep_others) {
  if (name.ends_with('/')) name.remove_suffix(1);
  check_name("folder", name);
  const std::string prefix = std::string(name) + '/';
  for (const auto& [member, region] : regions) {
    if (member.empty()) fail(Errc::invalid_argument, "a region in folder {} has an empty name", quote(name));
    check_name("region", prefix + member);
  }
  const Publishing publishing(*this, prefix);
  while (true) {
    Names added;
    std::vector<RegionInfo> listed;
    std::vector<ServedRegionRef> members;
    for (const auto& [member, region] : regions) {
      members.push_back(prepare(region, prefix + member));
      listed.push_back(members.back()->info(member));
      added.emplace_hint(added.end(), prefix + member, members.back());
    }
    const FolderRef version =
        regions.empty() || keep_others ? nullptr : versions_->version_of(listed, std::move(members));

    Displaced displaced{*this};
    const std::lock_guard lock(mutex_);
    if (std::ranges::any_of(added, [](const auto& entry) { return entry.second->revoked(); })) continue;
    if (!keep_others) {
      for (auto [old, end] = names_in(name); old != end;) remove(old++, displaced);
    }
    for (const auto& [full_name, region] : added) {
      displaced.regions.push_back(region);
      if (ServedRegionRef old = std::exchange(names_[full_name], region)) displaced.regions.push_back(std::move(old));
      watches_.fire(full_name);
      folders_changed(full_name, displaced);
    }
    if (version) current_versions_.emplace(name, Versions{version});
    return;
  }
}

void Catalog::unpublish(std::string_view name) {
  Displaced displaced{*this};
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) fail_unknown("region", name);
  remove(found, displaced);
}

void Catalog::clear() {
  Names names;
  decltype(current_versions_) versions;
  const std::lock_guard lock(mutex_);
  names.swap(names_);
  versions.swap(current_versions_);
}

void Catalog::remove(Names::const_iterator name, Displaced& displaced) {
  folders_changed(name->first, displaced);
  displaced.regions.push_back(name->second);
  names_.erase(name);
}

bool Catalog::is_named(const ServedRegion& region, std::string_view name) const {
  const auto found = names_.find(name);
  return found != names_.end() && found->second.get() == &region;
}

void Catalog::folders_changed(std::string_view name, Displaced& displaced) {
  const auto changed = [&](std::string_view with_slash) {
    watches_.fire(with_slash);
    const auto cached = current_versions_.find(with_slash.substr(0, with_slash.size() - 1));
    if (cached == current_versions_.end()) return;
    displaced.folders.push_back(std::move(cached->second));
    current_versions_.erase(cached);
  };
  changed("/");  // The whole server.
  for (std::size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/', slash + 1)) {
    changed(name.substr(0, slash + 1));
  }
}

void Catalog::revoke_and_remove(const Revoked& regions, Displaced& displaced) {
  for (const RegionTable::Match& match : regions) {
    match.region->revoke();
    for (const std::string& had : match.names) {
      const auto named = names_.find(had);
      if (named != names_.end() && named->second == match.region) remove(named, displaced);
    }
  }
}

Catalog::Revoked Catalog::revoke(std::string_view name) {
  Displaced displaced{*this};
  const std::lock_guard lock(mutex_);
  Revoked regions = regions_->that_had(name);
  revoke_and_remove(regions, displaced);
  return regions;
}

Catalog::Revoked Catalog::revoke(const RegionMemory& memory) {
  Displaced displaced{*this};
  const std::lock_guard lock(mutex_);
  Revoked regions = regions_->of(memory);
  revoke_and_remove(regions, displaced);
  return regions;
}

Catalog::Revoked Catalog::revoke_all() {
  Displaced displaced{*this};
  const std::lock_guard lock(mutex_);
  Revoked regions = regions_->all_but({});
  revoke_and_remove(regions, displaced);
  return regions;
}

Catalog::Found Catalog::find_region(const Query& query) const {
  const std::lock_guard lock(mutex_);
  if (!query.tenant->access_to(query.name)) fail_unknown("region", query.name, query.tenant.get());
  const auto found = names_.find(query.name);
  if (found != names_.end() && found->second->id() != query.after) return {found->second, found->first};
  if (query.watcher != nullptr) query.watcher->watch(wire::name_hash(query.name));
  if (found == names_.end()) fail_unknown("region", query.name, query.tenant.get());
  fail(Errc::not_found, "region {} has not been published anew", quote(query.name));
}

bool Catalog::sees_whole_folder(const Query& query) {
  return query.tenant->has_every_right() || query.tenant->read.cover(join_names(query.name, ""));
}

FolderRef Catalog::readable_version(const Query& query) {
  const std::lock_guard lock(mutex_);
  return current_version(query.name, sees_whole_folder(query) ? nullptr : query.tenant);
}

FolderRef Catalog::find_folder(const Query& query) {
  const bool sees_all = sees_whole_folder(query);
  FolderRef version;
  const std::lock_guard lock(mutex_);
  version = current_version(query.name, sees_all ? nullptr : query.tenant);
  if (version && version->id != query.after) return version;
  // A watch would tell of changes to the rest of it, so a tenant that sees only a part has to poll.
  if (query.watcher != nullptr && sees_all) query.watcher->watch(Watches::hash_of_folder(query.name));
  if (!version) fail_unknown("folder", query.name, query.tenant.get());
  fail(Errc::not_found, "folder {} has not changed", quote(query.name));
}

Catalog::Found Catalog::find_region(std::uint64_t id, const Query& query) const {
  const Tenant& tenant = *query.tenant;
  if (const ServedRegionRef region = regions_->find(id)) {
    if (tenant.has_every_right()) return {region, std::string(query.name)};
    std::vector<std::string> names = names_open_to(*region, tenant);
    const bool knows_name = std::ranges::find(names, query.name) != names.end();
    if (!knows_name && is_in_held_folder(*region, query.name, tenant)) names.emplace_back(query.name);
    const auto widest = std::ranges::max_element(names, {}, [&](const auto& name) { return tenant.access_to(name); });
    if (widest != names.end() && tenant.access_to(*widest)) return {region, *widest};
  }
  fail(Errc::stale, "the server no longer has that region");
}

FolderRef Catalog::find_folder(std::uint64_t id, const Query& query) {
  const Tenant& tenant = *query.tenant;
  if (FolderRef version = versions_->find(id)) {
    if (tenant.has_every_right()) return version;
    const std::vector<std::string> held_as = version->holders.names(&tenant.name);
    const bool is_held = std::ranges::find(held_as, query.name) != held_as.end();
    const auto is_open_to_it = [&](const std::string& member) {
      return tenant.access_to(join_names(query.name, member)).has_value();
    };
    if (is_held ? std::ranges::all_of(version->names, is_open_to_it) : version == readable_version(query))
      return version;
  }
  fail(Errc::stale, "the server no longer has that version of the folder");
}

bool Catalog::has(std::string_view name, bool as_folder) const {
  const std::lock_guard lock(mutex_);
  const auto [first, end] = names_in(name);
  return as_folder ? first != end : names_.contains(name);
}

auto Catalog::names_in(std::string_view folder) const -> std::pair<Names::const_iterator, Names::const_iterator> {
  if (folder.empty()) return {names_.begin(), names_.end()};
  constexpr char after_slash = '/' + 1;
  return {names_.lower_bound(std::string(folder) + '/'), names_.lower_bound(std::string(folder) + after_slash)};
}

FolderRef Catalog::current_version(std::string_view folder, const std::shared_ptr<const Tenant>& tenant) {
  auto [at, end] = names_in(folder);
  if (at == end) return nullptr;
  auto cached = current_versions_.find(folder);
  if (cached == current_versions_.end()) cached = current_versions_.emplace(folder, Versions()).first;
  Versions& versions = cached->second;
  if (tenant ? versions.parts.contains(tenant) : versions.whole != nullptr)
    return tenant ? versions.parts[tenant] : versions.whole;

  const std::size_t prefix_size = folder.empty() ? 0 : folder.size() + 1;
  std::vector<RegionInfo> listed;
  std::vector<ServedRegionRef> members;
  for (; at != end; ++at) {
    if (tenant && !tenant->access_to(at->first)) continue;
    listed.push_back(at->second->info(at->first.substr(prefix_size)));
    members.push_back(at->second);
  }
  const FolderRef version = members.empty() ? nullptr : versions_->version_of(listed, std::move(members));
  return (tenant ? versions.parts[tenant] : versions.whole) = version;
}

void Catalog::fail_unknown(std::string_view kind, std::string_view name, const Tenant* tenant) const {
  if (tenant != nullptr && !tenant->has_every_right()) {
    fail(Errc::not_found, "there is no {} {} for token {}, which may read {}", kind, quote(name), quote(tenant->name),
         tenant->read.text());
  }
  fail(Errc::not_found, "there is no {} {}; the server has {}", kind, quote(name), neighbours_of(name));
}

std::string Catalog::neighbours_of(std::string_view name) const {
  constexpr std::size_t most = 16;
  const std::size_t last_slash = name.rfind('/');
  const std::string_view folder = name.substr(0, last_slash == std::string_view::npos ? 0 : last_slash);
  auto [at, end] = names_in(folder);
  if (at == end && !folder.empty()) return neighbours_of(folder);

  std::vector<std::string_view> entries;
  while (at != end && entries.size() < most) {
    const std::string_view full = at->first;
    const std::size_t slash = full.find('/', folder.size() + 1);
    const bool is_folder = slash != std::string_view::npos;
    entries.push_back(is_folder ? full.substr(0, slash + 1) : full);
    at = is_folder ? names_in(full.substr(0, slash)).second : std::next(at);
  }
  return name_some(entries) + (at != end ? ", among others" : "");
}

}  // namespace longarm::detail
