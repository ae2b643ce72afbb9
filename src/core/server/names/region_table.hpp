#pragma once

#include <unordered_map>

#include "server/names/served_region.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {

/// Every served region that hasn't been released yet, by ID, by memory and by the names that it has or had.
/// Thread-safe.
class RegionTable : public std::enable_shared_from_this<RegionTable> {
 public:
  struct Match {
    std::shared_ptr<ServedRegion> region;  ///< Keeps only the object.
    ServedRegionRef ref;             ///< Null if the last has gone, and the served region is about to be released.
    std::vector<std::string> names;  ///< As `names_of`.
  };

  RegionTable(std::shared_ptr<StatusPage> status, std::shared_ptr<Reclaimer> reclaimer)
      : status_(std::move(status)), reclaimer_(std::move(reclaimer)) {}

  /// The live served region of this memory with its present digest, or else a new one.
  ServedRegionRef served_as(const std::shared_ptr<RegionMemory>& memory);
  /// Returns true when the served region has collected so many names that `forget_names` is due.
  [[nodiscard]] bool note_name(const ServedRegion& region, const std::string& name);
  /// Forgets those that aren't `in_use`, but for the latest `former_names_kept` of them.
  void forget_names(const ServedRegion& region, const std::function<bool(const std::string&)>& in_use);
  /// Releases the served region and forgets it. Drop the memory under no lock.
  [[nodiscard]] std::shared_ptr<RegionMemory> release(ServedRegion& region);

  /// Null if it is unknown or revoked.
  [[nodiscard]] ServedRegionRef find(std::uint64_t id) const;
  /// Its present names, and the former ones that haven't been forgotten. The latest comes last.
  [[nodiscard]] std::vector<std::string> names_of(const ServedRegion& region) const;
  [[nodiscard]] std::vector<Match> that_had(std::string_view name) const;
  [[nodiscard]] std::vector<Match> of(const RegionMemory& memory) const;
  /// All but those whose IDs are in `sorted_ids`.
  [[nodiscard]] std::vector<Match> all_but(const std::vector<std::uint64_t>& sorted_ids) const;

 private:
  static constexpr std::size_t former_names_kept = 256;

  using NameIndex = std::set<std::pair<std::string, std::uint64_t>>;
  struct Entry {
    std::shared_ptr<ServedRegion> region;
    std::weak_ptr<ServedRegion> ref;
    const RegionMemory* memory = nullptr;
    std::vector<NameIndex::iterator> names;
    std::size_t forget_at = 2 * former_names_kept;
  };

  ServedRegionRef first_ref(std::shared_ptr<ServedRegion> region);
  static std::vector<std::string> names_in(const Entry& entry);
  static Match match(const Entry& entry);

  std::shared_ptr<StatusPage> status_;
  std::shared_ptr<Reclaimer> reclaimer_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::unordered_multimap<const RegionMemory*, std::uint64_t> by_memory_;
  NameIndex by_name_;
};

}  // namespace longarm::detail
