#pragma once

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "store/layout.hpp"

namespace longarm::store {

/// The entries that a client has seen lately, of all servers: each has its own fingerprints. Thread-safe.
/// They are guesses, which a get checks.
class KnownEntries {
 public:
  explicit KnownEntries(std::size_t keys) {
    if (keys > most_keys) fail(Errc::invalid_argument, "remembered_keys is {}, but the limit is {}", keys, most_keys);
    const std::size_t count = (keys + ways - 1) / ways;
    memory_ = Mapping::anonymous(count * sizeof(Set));
    sets_ = {reinterpret_cast<Set*>(memory_.bytes().data()), count};
  }

  std::optional<Located> find(const Fingerprint& key) {
    const std::lock_guard lock(mutex_);
    const Located* const known = bring_forward(key, false);
    return known != nullptr && !known->entry.empty() ? std::optional(*known) : std::nullopt;
  }
  void note(const Located& found) {
    const std::lock_guard lock(mutex_);
    if (Located* const place = bring_forward(found.entry.key, true)) *place = found;
  }
  void forget(const Fingerprint& key) {
    const std::lock_guard lock(mutex_);
    if (Located* const known = bring_forward(key, false)) known->entry.version = 0;
  }

 private:
  static constexpr std::size_t ways = 8;
  static constexpr std::size_t most_keys = std::size_t{1} << 30U;
  using Set = std::array<Located, ways>;  // The latest first.

  Located* bring_forward(const Fingerprint& key, bool or_oldest) {
    if (sets_.empty()) return nullptr;
    Set& set = sets_[(key.low & UINT32_MAX) * sets_.size() >> 32U];
    auto* found = std::ranges::find_if(set, [&](const Located& each) { return each.entry.key == key; });
    if (found == set.end() && !or_oldest) return nullptr;
    if (found == set.end()) --found;
    std::rotate(set.begin(), found, found + 1);
    return set.data();
  }

  std::mutex mutex_;
  Mapping memory_;
  std::span<Set> sets_;
};

}  // namespace longarm::store
