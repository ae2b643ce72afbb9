#pragma once

#include <map>

#include "server/names/catalog.hpp"
#include "server/names/folder_versions.hpp"

namespace longarm::detail {

/// The regions and folder versions that one session has open, each as often as it was opened.
class OpenHandles {
 public:
  OpenHandles(Holder holder, Catalog& catalog) : holder_(std::move(holder)), catalog_(catalog) {}
  OpenHandles(const OpenHandles&) = delete;
  OpenHandles& operator=(const OpenHandles&) = delete;
  /// Only after the queue pair has gone: a revoke takes a region with no holder to be out of reach.
  ~OpenHandles();

  /// Returns the tenant's grant, or null if the region has been revoked.
  [[nodiscard]] std::shared_ptr<Grant> add(const Catalog::Found& found, const Tenant& tenant);
  void add(const FolderRef& folder, std::string_view name);
  /// Throws `protocol` if it isn't open.
  void close(std::uint64_t id);

  struct Handle {
    ServedRegionRef region;  ///< This, or else the folder.
    FolderRef folder;
    std::shared_ptr<Grant> grant{};  ///< The widest that the region has been opened with.
    std::uint64_t count = 0;

    [[nodiscard]] Holders& holders() const { return region ? region->holders() : folder->holders; }
  };

  [[nodiscard]] bool has_region(std::uint64_t id) const;
  /// Throws `stale` unless it is an open region that hasn't been revoked.
  [[nodiscard]] const Handle& live_region(std::uint64_t id) const;
  [[nodiscard]] const std::map<std::uint64_t, Handle>& all() const { return handles_; }

 private:
  bool add(std::uint64_t id, Handle handle, std::string_view name);
  void let_go(const Handle& handle);

  Holder holder_;
  Catalog& catalog_;
  std::map<std::uint64_t, Handle> handles_;
};

}  // namespace longarm::detail
