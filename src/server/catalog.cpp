#include "server/catalog.hpp"

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

fabric::Rights rights_for(Access access) {
  const bool writable = access == Access::read_write;
  return {.local_write = writable, .remote_read = true, .remote_write = writable};
}

}  // namespace

Export::Export(std::shared_ptr<RegionMemory> memory, std::shared_ptr<StatusPage> status)
    : memory_(std::move(memory)),
      status_(std::move(status)),
      id_(random_id()),
      slot_(status_->show(id_)),
      pin_(memory_->bytes, rights_for(memory_->access)) {}

void Export::revoke() {
  if (!revoked_.exchange(true)) status_->hide(slot_);
}

void Catalog::attach(const std::vector<std::shared_ptr<memory::Domain>>& domains) {
  std::vector<std::shared_ptr<Export>> regions;
  {
    const std::lock_guard lock(mutex_);
    domains_.assign(domains.begin(), domains.end());
    for (const auto& [name, region] : names_) regions.push_back(region);
  }
  for (const auto& domain : domains) {
    for (const auto& region : regions) region->pin().keys(*domain);
  }
}

std::shared_ptr<Export> Catalog::export_of(std::shared_ptr<RegionMemory> memory) {
  std::weak_ptr<Export>& earlier = by_memory_[memory.get()];
  if (auto region = earlier.lock(); region && !region->revoked()) return region;
  auto region = std::make_shared<Export>(std::move(memory), status_);
  earlier = known_[region->id()].region = region;
  return region;
}

void Catalog::forget_freed() {
  if (known_.size() < forget_at_) return;
  std::erase_if(known_, [](const auto& entry) { return entry.second.region.expired(); });
  std::erase_if(by_memory_, [](const auto& entry) { return entry.second.expired(); });
  forget_at_ = 2 * known_.size() + 16;
}

void Catalog::publish(std::string_view name, std::shared_ptr<RegionMemory> memory) {
  check_name("region", name);
  std::shared_ptr<Export> region;  // Outlives the lock, because dropping a region can be slow.
  std::unique_lock lock(mutex_);
  forget_freed();
  do {
    region = export_of(memory);
    const auto domains = domains_;
    lock.unlock();
    for (const auto& known : domains) {
      if (const auto domain = known.lock()) region->pin().keys(*domain);
    }
    lock.lock();
  } while (region->revoked());
  known_[region->id()].names_had.emplace(name);
  names_[std::string(name)].swap(region);
}

void Catalog::unpublish(std::string_view name) {
  decltype(names_)::node_type dropped;
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) fail_unknown(name);
  dropped = names_.extract(found);
}

std::vector<std::shared_ptr<Export>> Catalog::revoke(std::string_view name) {
  std::vector<std::shared_ptr<Export>> revoked;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, known] : known_) {
    auto region = known.names_had.contains(name) ? known.region.lock() : nullptr;
    if (!region) continue;
    region->revoke();
    for (const std::string& had : known.names_had) {
      if (const auto named = names_.find(had); named != names_.end() && named->second == region) names_.erase(named);
    }
    revoked.push_back(std::move(region));
  }
  return revoked;
}

void Catalog::clear() {
  decltype(names_) dropped;
  const std::lock_guard lock(mutex_);
  dropped.swap(names_);
}

std::shared_ptr<Export> Catalog::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  if (found == names_.end()) fail_unknown(name);
  return found->second;
}

std::shared_ptr<Export> Catalog::find(std::uint64_t id) const {
  std::shared_ptr<Export> region;
  const std::lock_guard lock(mutex_);
  if (const auto found = known_.find(id); found != known_.end()) region = found->second.region.lock();
  if (!region || region->revoked()) fail(Errc::stale, "the server no longer has that region");
  return region;
}

void Catalog::fail_unknown(std::string_view name) const {
  fail(Errc::not_found, "there is no region {}; the server has {}", quote(name),
       name_some(names_, &decltype(names_)::value_type::first));
}

std::vector<RegionInfo> Catalog::list() const {
  std::vector<RegionInfo> regions;
  const std::lock_guard lock(mutex_);
  for (const auto& [name, region] : names_) {
    const RegionMemory& memory = region->memory();
    regions.push_back({name, memory.bytes.size(), memory.access, region->id(), memory.digest});
  }
  return regions;
}

}  // namespace longarm::detail
