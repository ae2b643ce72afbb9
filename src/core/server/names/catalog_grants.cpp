// Which of a catalog's memory is registered for which token.

#include "base/error.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"
#include "server/names/catalog.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {
namespace {

void register_pin(Pin& pin, memory::Domain& domain) {
  if (domain.capabilities().needs_registration) pin.keys(domain);
}

}  // namespace

void Catalog::attach(const std::vector<TenantDomain>& tenant_domains, std::shared_ptr<const Policy> policy) {
  std::vector<Attached> attached;
  for (const TenantDomain& tenant_domain : tenant_domains) {
    if (auto tenant = policy->tenant(tenant_domain.token))
      attached.push_back({std::move(tenant), tenant_domain.domain});
  }
  {
    const std::lock_guard exclusive(attached_mutex_);
    attached_.swap(attached);
    if (policy_ && policy != policy_) changing_policy_ = true;
    policy_.swap(policy);
  }
  std::unique_lock lock(mutex_);
  const Names named = names_;
  lock.unlock();
  const KeptPins pins = kept_pins();
  const std::shared_lock shared(attached_mutex_);
  for (const auto& [name, region] : named) register_everywhere(*region, name);
  for (const TenantDomain& tenant_domain : tenant_domains) {
    if (!tenant_domain.token.empty()) continue;
    for (const auto& pin : pins.all) register_pin(*pin, *tenant_domain.domain);
  }
}

Catalog::KeptPins::~KeptPins() {
  const Reclaimer::Scope under_lock;
  if (!all.empty()) reclaimer.drop(std::move(all));
}

Catalog::KeptPins Catalog::kept_pins() const {
  std::vector<std::shared_ptr<Pin>> alive;
  const std::lock_guard lock(mutex_);
  alive.reserve(pins_.size());
  for (const auto& known : pins_) {
    if (auto pin = known.lock()) alive.push_back(std::move(pin));
  }
  return {*reclaimer_, std::move(alive)};
}

void Catalog::keep_registered(const std::shared_ptr<Pin>& pin) {
  {
    const std::lock_guard lock(mutex_);
    if (pins_.size() == pins_.capacity()) std::erase_if(pins_, [](const auto& known) { return known.expired(); });
    pins_.push_back(pin);
  }
  const std::shared_lock shared(attached_mutex_);
  for (const auto& [tenant, known] : attached_) {
    if (const auto domain = known.lock(); domain && tenant->has_every_right()) register_pin(*pin, *domain);
  }
}

ServedRegionRef Catalog::prepare(const Region& region, std::string_view name) {
  ServedRegionRef prepared = regions_->served_as(Internal::memory(region));
  if (regions_->note_name(*prepared, std::string(name))) {
    const std::vector<std::string> held = prepared->holders().names();
    const std::set<std::string> in_use(held.begin(), held.end());
    const std::lock_guard lock(mutex_);
    const auto is_on_its_way = [&](const std::string& name) {
      return std::ranges::any_of(being_published_, [&](std::string_view start) { return name.starts_with(start); });
    };
    regions_->forget_names(*prepared, [&](const std::string& had) {
      return in_use.contains(had) || is_named(*prepared, had) || is_on_its_way(had);
    });
  }
  const std::shared_lock shared(attached_mutex_);
  register_everywhere(*prepared, name);
  return prepared;
}

// Pinned memory inside a region is where handlers place calls' input. On iWARP a peer can write whatever is registered
// for that, so a named token has it only if it may write the region.
void Catalog::register_everywhere(ServedRegion& region, std::string_view name) {
  if (region.is_mapped_when_open()) return;
  for (const auto& [tenant, known] : attached_) {
    const std::shared_ptr<memory::Domain> domain = known.lock();
    const std::optional<Access> access = tenant->access_to(name);
    const std::shared_ptr<Grant> granted =
        domain && access ? region.grant(tenant->name, *access, usage_, name) : nullptr;
    if (!granted) continue;
    region.register_in(*granted, *domain);
    if (tenant->has_every_right() || access != Access::read_write) continue;
    for (const KeptPins pins = kept_pins(); const auto& pin : pins.all) {
      if (region.contains(pin->bytes())) register_pin(*pin, *domain);
    }
  }
}

void Catalog::withdraw_excess(const Policy& earlier) {
  const std::vector<RegionTable::Match> regions = regions_->all_but({});
  const KeptPins pins = kept_pins();
  std::vector<decltype(Versions::parts)> displaced;
  const std::shared_lock shared(attached_mutex_);
  for (const RegionTable::Match& match : regions) {
    const std::vector<std::string> names = regions_->names_of(*match.region);
    withdraw_unearned(*match.region, true);
    for (const auto& pin : pins.all) {
      if (!match.region->contains(pin->bytes())) continue;
      for (const auto& [tenant, known] : attached_) {
        const auto domain = known.lock();
        const std::shared_ptr<const Tenant> before = earlier.tenant(tenant->name);
        if (domain && before && tenant->access_to_any(names) < before->access_to_any(names))
          pin->deregister_in(*domain);
      }
    }
  }
  changing_policy_ = false;
  const std::lock_guard lock(mutex_);
  displaced.reserve(current_versions_.size());
  for (auto& [folder, versions] : current_versions_) displaced.push_back(std::exchange(versions.parts, {}));
}

// Holders are looked at as each grant is judged, since a session becomes a holder before it asks for its grant.
void Catalog::withdraw_unearned(ServedRegion& region, bool cuts_off) const {
  const std::vector<std::string> named = present_names(region);
  region.withdraw(
      [&](const Grant& granted) {
        const std::shared_ptr<const Tenant> tenant = policy_->tenant(granted.token);
        return !tenant || std::max(tenant->access_to_any(named),
                                   tenant->access_to_any(region.holders().names(&tenant->name))) < granted.access;
      },
      cuts_off);
}

// A region with no name keeps its grants, for those who hold a folder that it was in. It is freed when they are done.
void Catalog::review_grants(const ServedRegionRef& region) {
  if (region->revoked() || !region->has_named_grant()) return;
  reclaimer_->run([this, region] {
    if (present_names(*region).empty()) return;
    const std::shared_lock shared(attached_mutex_);
    withdraw_unearned(*region, changing_policy_);
  });
}

void Catalog::review_mapping(const ServedRegionRef& region) {
  if (region->is_mapped_when_open()) reclaimer_->run([region] { region->unmap_if_unused(); });
}

std::vector<std::string> Catalog::present_names(const ServedRegion& region) const {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names = regions_->names_of(region);
  std::erase_if(names, [&](const std::string& name) { return !is_named(region, name); });
  return names;
}

std::vector<std::string> Catalog::names_open_to(ServedRegion& region, const Tenant& tenant) const {
  std::vector<std::string> names = present_names(region);
  std::ranges::move(region.holders().names(&tenant.name), std::back_inserter(names));
  return names;
}

bool Catalog::is_in_held_folder(const ServedRegion& region, std::string_view name, const Tenant& tenant) const {
  for (const FolderRef& version : versions_->all()) {
    for (const std::string& folder : version->holders.names(&tenant.name)) {
      const std::string prefix = join_names(folder, "");
      if (!name.starts_with(prefix)) continue;
      const auto [first, end] = std::ranges::equal_range(version->names, name.substr(prefix.size()), std::less<>());
      if (first != end && version->members[first - version->names.begin()].get() == &region) return true;
    }
  }
  return false;
}

std::optional<Access> Catalog::access_to(ServedRegion& region, const Tenant& tenant) const {
  return tenant.has_every_right() ? Access::read_write : tenant.access_to_any(names_open_to(region, tenant));
}

std::string Catalog::listing_for(const Tenant& tenant, std::uint64_t folder_id) const {
  const FolderRef version = versions_->find(folder_id);
  if (version && tenant.has_every_right()) return version->listing;
  const std::vector<std::string> held_as = version ? version->holders.names(&tenant.name) : std::vector<std::string>();
  if (held_as.empty()) fail(Errc::stale, "the server no longer has that version of the folder");
  std::vector<RegionInfo> listed = wire::decode_regions(version->listing);
  for (RegionInfo& member : listed) {
    Access most = Access::read;
    for (const std::string& folder : held_as)
      most = std::max(most, tenant.access_to(join_names(folder, member.name)).value_or(Access::read));
    member.access = std::min(member.access, most);
  }
  return wire::encode_regions(listed);
}

std::shared_ptr<Grant> Catalog::grant(const Found& found, const Tenant& tenant) {
  return found.region->grant(tenant.name, tenant.access_to(found.name).value(), usage_, found.name);
}

}  // namespace longarm::detail
