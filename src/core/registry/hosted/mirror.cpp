#include "registry/hosted/mirror.hpp"

#include <set>

namespace longarm::registry::hosted {

bool Mirror::apply(const Summary& summary, ConstBytes records) {
  position_ = {};
  if (summary.whole) versions_.clear();
  for (wire::Reader in(records); !in.empty();) {
    const Record record = Record::decode(in);
    if (record.state == Record::State::expired) {
      versions_.erase(record.key);
      continue;
    }
    std::optional<Entry> entry =
        record.state == Record::State::live ? decode_entry(record.key, record.text) : std::nullopt;
    if (entry) entry->joined = record.joined;
    versions_[record.key] = {record.revision, entry ? std::make_shared<Entry>(std::move(*entry)) : nullptr};
    if (versions_.size() > max_listed) {
      versions_.clear();
      fail(Errc::registry, "more than {} entries match; give a longer prefix", max_listed);
    }
  }
  position_ = summary.now;
  age_ = summary.age;
  return summary.whole || !records.empty();
}

bool is_enough(std::span<const Mirror* const> answers, std::size_t hosts, bool certain) {
  std::set<std::uint64_t> old_enough;
  for (const Mirror* answer : answers) {
    if (answer->age() >= least_age(certain)) old_enough.insert(answer->position().host_id);
  }
  return old_enough.size() >= (certain ? quorum_of(hosts) : 1);
}

std::vector<ServiceInfo> Merger::merge(std::span<const Mirror* const> answers) {
  Versions merged;
  for (const Mirror* answer : answers) {
    for (const auto& [key, version] : answer->versions()) {
      const auto earlier = latest_.find(key);
      Version& best = merged.try_emplace(key, earlier != latest_.end() ? earlier->second : version).first->second;
      if (version.revision > best.revision) best = version;
    }
  }
  latest_ = std::move(merged);
  std::vector<Entry> entries;
  for (const auto& [key, version] : latest_) {
    if (version.entry) entries.push_back(*version.entry);
  }
  return in_join_order(std::move(entries));
}

}  // namespace longarm::registry::hosted
