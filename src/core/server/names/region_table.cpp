#include "server/names/region_table.hpp"

#include <algorithm>

namespace longarm::detail {

ServedRegionRef RegionTable::served_as(const std::shared_ptr<RegionMemory>& memory) {
  std::string digest = memory->digest.get();
  ServedRegionRef ref;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = by_memory_.equal_range(memory.get()); at != end && !ref; ++at) {
    const Entry& entry = entries_.at(at->second);
    if (!entry.region->revoked() && entry.region->digest() == digest &&
        entry.region->executable() == memory->executable)
      ref = entry.ref.lock();
  }
  if (ref) return ref;
  const auto region = std::make_shared<ServedRegion>(memory, std::move(digest), status_);
  ref = first_ref(region);
  entries_.emplace(region->id(), Entry{region, ref, memory.get(), {}});
  by_memory_.emplace(memory.get(), region->id());
  return ref;
}

// The served region stays in the table until it is released, so that a revoke can wait for its keys to go.
ServedRegionRef RegionTable::first_ref(std::shared_ptr<ServedRegion> region) {
  ServedRegion* const object = region.get();
  return {object, [table = weak_from_this(), kept = std::move(region)](ServedRegion*) mutable {
            const std::shared_ptr<RegionTable> self = table.lock();
            if (!self) return kept.reset();
            self->reclaimer_->run([self, last = std::move(kept)] { self->release(*last).reset(); });
          }};
}

bool RegionTable::note_name(const ServedRegion& region, const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(region.id());
  if (found == entries_.end()) return false;
  std::vector<NameIndex::iterator>& names = found->second.names;
  const auto [indexed, is_new] = by_name_.emplace(name, region.id());
  if (is_new) {
    names.push_back(indexed);
  } else if (const auto known = std::find(names.rbegin(), names.rend(), indexed); known != names.rend()) {
    std::rotate(names.rbegin(), known, known + 1);
  }
  return names.size() >= found->second.forget_at;
}

void RegionTable::forget_names(const ServedRegion& region, const std::function<bool(const std::string&)>& in_use) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(region.id());
  if (found == entries_.end()) return;
  std::vector<NameIndex::iterator> kept;
  std::size_t former = 0;
  for (auto name = found->second.names.rbegin(); name != found->second.names.rend(); ++name) {
    if (in_use((*name)->first) || ++former <= former_names_kept) {
      kept.push_back(*name);
    } else {
      by_name_.erase(*name);
    }
  }
  found->second.names.assign(kept.rbegin(), kept.rend());
  found->second.forget_at = 2 * std::max(kept.size(), former_names_kept);
}

std::shared_ptr<RegionMemory> RegionTable::release(ServedRegion& region) {
  std::shared_ptr<RegionMemory> memory = region.release();
  const std::lock_guard lock(mutex_);
  if (const auto entry = entries_.extract(region.id())) {
    for (const auto name : entry.mapped().names) by_name_.erase(name);
    const auto [first, end] = by_memory_.equal_range(entry.mapped().memory);
    const auto indexed = std::find_if(first, end, [&](const auto& each) { return each.second == region.id(); });
    if (indexed != end) by_memory_.erase(indexed);
  }
  return memory;
}

ServedRegionRef RegionTable::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found == entries_.end() || found->second.region->revoked() ? nullptr : found->second.ref.lock();
}

std::vector<std::string> RegionTable::names_in(const Entry& entry) {
  std::vector<std::string> names;
  names.reserve(entry.names.size());
  for (const auto name : entry.names) names.push_back(name->first);
  return names;
}

RegionTable::Match RegionTable::match(const Entry& entry) { return {entry.region, entry.ref.lock(), names_in(entry)}; }

std::vector<std::string> RegionTable::names_of(const ServedRegion& region) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(region.id());
  return found != entries_.end() ? names_in(found->second) : std::vector<std::string>();
}

std::vector<RegionTable::Match> RegionTable::that_had(std::string_view name) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (auto at = by_name_.lower_bound({std::string(name), 0}); at != by_name_.end() && at->first == name; ++at) {
    matches.push_back(match(entries_.at(at->second)));
  }
  return matches;
}

std::vector<RegionTable::Match> RegionTable::of(const RegionMemory& memory) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = by_memory_.equal_range(&memory); at != end; ++at) {
    matches.push_back(match(entries_.at(at->second)));
  }
  return matches;
}

std::vector<RegionTable::Match> RegionTable::all_but(const std::vector<std::uint64_t>& sorted_ids) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (!std::binary_search(sorted_ids.begin(), sorted_ids.end(), id)) matches.push_back(match(entry));
  }
  return matches;
}

}  // namespace longarm::detail
