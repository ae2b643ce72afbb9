#include "memory/pin_table.hpp"

#include "base/error.hpp"

namespace longarm::detail {

PinTable& PinTable::server_buffers() {
  const ForkGuard guard;
  static auto* const table = new PinTable();  // Never destroyed: threads may use it while the process exits.
  return *table;
}

void PinTable::forget_inherited() {
  if (!forked_since(generation_)) return;
  entries_.clear();
  generation_ = fork_generation();
}

std::shared_ptr<Pin> PinTable::enter(const std::shared_ptr<Pin>& made) {
  const std::byte* const begin = made->bytes().data();
  const std::byte* const end = begin + made->bytes().size();
  std::shared_ptr<Pin> existing;  // It may turn out to be the last reference, so it outlives the lock.
  const std::lock_guard lock(mutex_);
  forget_inherited();
  if (entries_.size() >= prune_at_) {
    std::erase_if(entries_, [](const auto& entry) { return entry.second.pin.expired(); });
    prune_at_ = 2 * entries_.size() + 16;
  }
  auto other = entries_.upper_bound(begin);
  if (other != entries_.begin() && std::prev(other)->second.end > begin) --other;
  for (; other != entries_.end() && other->first < end; other = entries_.erase(other)) {
    existing = other->second.pin.lock();
    if (!existing) continue;
    if (other->first <= begin && end <= other->second.end) return existing;
    fail(Errc::invalid_argument,
         "{} bytes to pin lie across the edge of memory that is pinned already; pin the whole once, and slice it",
         end - begin);
  }
  entries_.emplace(begin, Entry{end, made});
  ++edition_;
  return made;
}

PinTable::Found PinTable::find(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  forget_inherited();
  const auto after = entries_.upper_bound(address);
  Found gap{.end = after == entries_.end() ? reinterpret_cast<const std::byte*>(UINTPTR_MAX) : after->first, .pin{}};
  if (after == entries_.begin()) return gap;
  const auto& [begin, before] = *std::prev(after);
  if (address < before.end) return {begin, before.end, before.pin.lock()};
  gap.begin = before.end;
  return gap;
}

}  // namespace longarm::detail
