#include "server/names/export_table.hpp"

#include <algorithm>

namespace longarm::detail {

ExportRef ExportTable::export_of(const std::shared_ptr<RegionMemory>& memory) {
  std::string digest = memory->digest.get();
  ExportRef ref;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = by_memory_.equal_range(memory.get()); at != end && !ref; ++at) {
    const Entry& entry = entries_.at(at->second);
    if (!entry.region->revoked() && entry.region->digest() == digest &&
        entry.region->executable() == memory->executable)
      ref = entry.ref.lock();
  }
  if (ref) return ref;
  const auto region = std::make_shared<Export>(memory, std::move(digest), status_);
  ref = first_ref(region);
  entries_.emplace(region->id(), Entry{region, ref, memory.get(), {}});
  by_memory_.emplace(memory.get(), region->id());
  return ref;
}

// The export stays in the table until it is released, so that a revoke can wait for its keys to go.
ExportRef ExportTable::first_ref(std::shared_ptr<Export> region) {
  Export* const object = region.get();
  return {object, [table = weak_from_this(), kept = std::move(region)](Export*) mutable {
            const std::shared_ptr<ExportTable> self = table.lock();
            if (!self) return kept.reset();
            self->reclaimer_->run([self, last = std::move(kept)] { self->release(*last).reset(); });
          }};
}

bool ExportTable::note_name(const Export& region, const std::string& name) {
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

void ExportTable::forget_names(const Export& region, const std::function<bool(const std::string&)>& in_use) {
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

std::shared_ptr<RegionMemory> ExportTable::release(Export& region) {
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

ExportRef ExportTable::find(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  return found == entries_.end() || found->second.region->revoked() ? nullptr : found->second.ref.lock();
}

std::vector<std::string> ExportTable::names_in(const Entry& entry) {
  std::vector<std::string> names;
  names.reserve(entry.names.size());
  for (const auto name : entry.names) names.push_back(name->first);
  return names;
}

ExportTable::Match ExportTable::match(const Entry& entry) { return {entry.region, entry.ref.lock(), names_in(entry)}; }

std::vector<std::string> ExportTable::names_of(const Export& region) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(region.id());
  return found != entries_.end() ? names_in(found->second) : std::vector<std::string>();
}

std::vector<ExportTable::Match> ExportTable::that_had(std::string_view name) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (auto at = by_name_.lower_bound({std::string(name), 0}); at != by_name_.end() && at->first == name; ++at) {
    matches.push_back(match(entries_.at(at->second)));
  }
  return matches;
}

std::vector<ExportTable::Match> ExportTable::of(const RegionMemory& memory) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (auto [at, end] = by_memory_.equal_range(&memory); at != end; ++at) {
    matches.push_back(match(entries_.at(at->second)));
  }
  return matches;
}

std::vector<ExportTable::Match> ExportTable::all_but(const std::vector<std::uint64_t>& sorted_ids) const {
  std::vector<Match> matches;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, entry] : entries_) {
    if (!std::binary_search(sorted_ids.begin(), sorted_ids.end(), id)) matches.push_back(match(entry));
  }
  return matches;
}

}  // namespace longarm::detail
