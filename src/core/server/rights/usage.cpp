#include "server/rights/usage.hpp"

namespace longarm::detail {

std::shared_ptr<Usage> UsageTable::of(const std::string& token, std::string_view region) {
  constexpr std::size_t most_pairs = 1024;
  std::pair<std::string, std::string> key(token, region.substr(0, region.find('/')));
  const std::lock_guard lock(mutex_);
  if (counts_.size() >= most_pairs && !counts_.contains(key)) key.second = '*';
  std::shared_ptr<Usage>& usage = counts_[std::move(key)];
  if (!usage) usage = std::make_shared<Usage>();
  return usage;
}

std::vector<RegionUse> UsageTable::list() const {
  std::vector<RegionUse> all;
  const std::lock_guard lock(mutex_);
  for (const auto& [key, usage] : counts_) {
    if (usage->opens == 0) continue;
    all.push_back({key.first, key.second, usage->opens, usage->atomics, usage->reads, usage->read_bytes, usage->writes,
                   usage->written_bytes});
  }
  return all;
}

}  // namespace longarm::detail
