#pragma once

#include <unordered_map>

#include "server/names/served_region.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {

/// What a folder held at one moment. Everyone who has that version open shares it.
struct FolderVersion {
  std::uint64_t id = 0;
  std::string listing;             ///< The output of `wire::folder_method`.
  std::vector<std::string> names;  ///< Of the members, within the folder. Sorted.
  std::vector<ServedRegionRef> members;
  mutable Holders holders;
};

/// As with an `ServedRegionRef`, never drop one under a lock.
using FolderRef = std::shared_ptr<const FolderVersion>;

/// The versions that exist, by ID. Thread-safe.
class FolderVersions : public std::enable_shared_from_this<FolderVersions> {
 public:
  explicit FolderVersions(std::shared_ptr<Reclaimer> reclaimer) : reclaimer_(std::move(reclaimer)) {}

  /// `listed` describes the members, under their names within the folder, sorted.
  FolderRef version_of(const std::vector<RegionInfo>& listed, std::vector<ServedRegionRef> members);
  /// Null if it has gone.
  [[nodiscard]] FolderRef find(std::uint64_t id) const;
  [[nodiscard]] std::vector<FolderRef> all() const;

 private:
  void forget(std::uint64_t id);

  std::shared_ptr<Reclaimer> reclaimer_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::weak_ptr<const FolderVersion>> versions_;
};

}  // namespace longarm::detail
