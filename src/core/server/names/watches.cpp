#include "server/names/watches.hpp"

#include "wire/messages.hpp"

namespace longarm::detail {

Watches::Watcher::~Watcher() {
  const std::lock_guard lock(watches_.mutex_);
  for (const std::uint64_t hash : watched_) watches_.watchers_.erase({hash, this});
}

void Watches::Watcher::watch(std::uint64_t hash) {
  const std::lock_guard lock(watches_.mutex_);
  if (watched_.size() + fired_.size() >= most) return;
  watched_.insert(hash);
  watches_.watchers_.emplace(hash, this);
}

bool Watches::Watcher::covers(std::uint64_t hash) const {
  const std::lock_guard lock(watches_.mutex_);
  return watched_.contains(hash) || fired_.contains(hash);
}

std::vector<std::uint64_t> Watches::Watcher::take_fired(std::size_t most_taken) {
  std::vector<std::uint64_t> taken;
  const std::lock_guard lock(watches_.mutex_);
  while (!fired_.empty() && taken.size() < most_taken) taken.push_back(fired_.extract(fired_.begin()).value());
  return taken;
}

std::uint64_t Watches::hash_of_folder(std::string_view name) { return wire::name_hash(std::string(name) + '/'); }

void Watches::fire(std::string_view name) {
  const std::lock_guard lock(mutex_);
  if (watchers_.empty()) return;
  const std::uint64_t hash = wire::name_hash(name);
  for (auto at = watchers_.lower_bound({hash, nullptr}); at != watchers_.end() && at->first == hash;) {
    Watcher& watcher = *at->second;
    at = watchers_.erase(at);
    const bool is_first = watcher.fired_.empty();
    watcher.fired_.insert(watcher.watched_.extract(hash));
    if (is_first) watcher.on_fired_();
  }
}

}  // namespace longarm::detail
