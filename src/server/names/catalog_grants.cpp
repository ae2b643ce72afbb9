// Which of a catalog's memory is registered for which token.

#include "base/internal.hpp"
#include "server/names/catalog.hpp"
#include "wire/reports.hpp"

namespace longarm::detail {
namespace {

void register_pin(Pin& pin, memory::Domain& domain) {
  if (domain.capabilities().needs_registration) pin.keys(domain);
}

}  // namespace

void Catalog::attach(const std::vector<Realm>& realms, std::shared_ptr<const Policy> policy) {
  std::vector<Attached> attached;
  for (const Realm& realm : realms) {
    if (auto tenant = policy->tenant(realm.token)) attached.push_back({std::move(tenant), realm.domain});
  }
  {
    const std::lock_guard exclusive(attached_mutex_);
    attached_.swap(attached);
    policy_.swap(policy);
  }
  std::unique_lock lock(mutex_);
  const Names named = names_;
  lock.unlock();
  const KeptPins pins = kept_pins();
  const std::shared_lock shared(attached_mutex_);
  for (const auto& [name, region] : named) register_everywhere(*region, name);
  for (const Realm& realm : realms) {
    if (!realm.token.empty()) continue;
    for (const auto& pin : pins.all) register_pin(*pin, *realm.domain);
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

ExportRef Catalog::prepare(const Region& region, std::string_view name) {
  ExportRef prepared = exports_->export_of(Internal::memory(region));
  exports_->note_name(*prepared, std::string(name));  // First, or `withdraw_excess` would find no right to its grants.
  const std::shared_lock shared(attached_mutex_);
  register_everywhere(*prepared, name);
  return prepared;
}

// Pinned memory inside a region is where handlers place calls' input. On iWARP a peer can write whatever is registered
// for that, so a named token has it only if it may write the region.
void Catalog::register_everywhere(Export& region, std::string_view name) {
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
  const std::vector<ExportTable::Match> regions = exports_->all_but({});
  const KeptPins pins = kept_pins();
  std::vector<decltype(Versions::parts)> displaced;
  const std::shared_lock shared(attached_mutex_);
  for (const ExportTable::Match& match : regions) {
    const std::vector<std::string> names = exports_->names_of(*match.region);
    match.region->withdraw([&](const Grant& granted) {
      const std::shared_ptr<const Tenant> tenant = policy_->tenant(granted.token);
      return !tenant || tenant->access_to_any(names) < granted.access;
    });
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
  const std::lock_guard lock(mutex_);
  displaced.reserve(current_versions_.size());
  for (auto& [folder, versions] : current_versions_) displaced.push_back(std::exchange(versions.parts, {}));
}

std::optional<Access> Catalog::access_to(const Export& region, const Tenant& tenant) const {
  return tenant.has_every_right() ? Access::read_write : tenant.access_to_any(exports_->names_of(region));
}

std::string Catalog::listing_for(const Tenant& tenant, const FolderVersion& version) const {
  std::vector<RegionInfo> listed = wire::decode_regions(version.listing);
  for (std::size_t index = 0; index < listed.size(); ++index) {
    Access& access = listed[index].access;
    if (access != Access::read) access = access_to(*version.members.at(index), tenant).value_or(Access::read);
  }
  return wire::encode_regions(listed);
}

std::shared_ptr<Grant> Catalog::grant(Export& region, const Tenant& tenant, std::string_view name) {
  if (!name.empty()) return region.grant(tenant.name, tenant.access_to(name).value(), usage_, name);
  const std::vector<std::string> names = exports_->names_of(region);
  const std::optional<Access> access = tenant.access_to_any(names);
  const auto giver =
      std::ranges::find_if(names, [&](const std::string& each) { return tenant.access_to(each) == access; });
  return access && giver != names.end() ? region.grant(tenant.name, *access, usage_, *giver) : nullptr;
}

}  // namespace longarm::detail
