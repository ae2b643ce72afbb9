#pragma once

#include <map>
#include <shared_mutex>

#include <list>
#include "server/names/folder_versions.hpp"
#include "server/names/region_table.hpp"
#include "server/names/watches.hpp"
#include "server/rights/policy.hpp"

namespace longarm::detail {

/// A server's names, and the regions and folders behind them. Thread-safe.
/// Nothing is registered or freed under its lock. A folder is whatever has names that start with its own and a slash.
class Catalog {
 public:
  struct Query {
    const std::shared_ptr<const Tenant>& tenant;  ///< What it may not read counts as not found.
    std::string_view name;
    std::uint64_t after = 0;              ///< An ID that counts as not found.
    Watches::Watcher* watcher = nullptr;  ///< If nothing is found, it watches the name, with no change in between.
  };
  /// A region, and the name by which a tenant has reached it.
  struct Found {
    ServedRegionRef region;
    std::string name;
  };
  /// Served regions that have been revoked and have lost their names, but may still have holders.
  using Revoked = std::vector<RegionTable::Match>;

  explicit Catalog(const std::shared_ptr<Reclaimer>& reclaimer);

  [[nodiscard]] StatusPage& status_page() const { return *status_; }
  Watches& watches() { return watches_; }

  /// Registers every region in those of these whose tokens may reach it, now and as each is published.
  void attach(const std::vector<TenantDomain>& tenant_domains, std::shared_ptr<const Policy> policy);
  /// Ends what `earlier` granted beyond the policy that is attached. No session may still have any of that.
  void withdraw_excess(const Policy& earlier);
  /// Soon ends the grants of tokens whose reach the region's names have left, and that no longer have it open.
  void review_grants(const ServedRegionRef& region);
  /// Soon unmaps a region that is mapped when open, if nobody has it open any more.
  void review_mapping(const ServedRegionRef& region);
  /// Of a version that the tenant holds, with no more access than it has. Throws `stale`.
  [[nodiscard]] std::string listing_for(const Tenant& tenant, std::uint64_t folder_id) const;
  /// As `attach`, for memory that has no name, while it lives: a server thread has no time to register it.
  void keep_registered(const std::shared_ptr<Pin>& pin);

  void publish(std::string_view name, const Region& region);
  /// With `keep_others`, the rest of the folder stays.
  void publish_folder(std::string_view name, const std::map<std::string, Region>& regions, bool keep_others);
  void unpublish(std::string_view name);
  void clear();

  /// Every region that has or had this name.
  Revoked revoke(std::string_view name);
  Revoked revoke(const RegionMemory& memory);
  Revoked revoke_all();
  /// For a revoked served region whose holders have gone. Drop the memory under no lock.
  [[nodiscard]] std::shared_ptr<RegionMemory> release(ServedRegion& region) { return regions_->release(region); }

  // These throw `not_found`.
  Found find_region(const Query& query) const;
  FolderRef find_folder(const Query& query);
  // These throw `stale`. A named token finds only what it could open by name now, and what it has open already.
  Found find_region(std::uint64_t id, const Query& query) const;
  FolderRef find_folder(std::uint64_t id, const Query& query);
  [[nodiscard]] bool has(std::string_view name, bool as_folder) const;

  /// By the region's present names, and those by which the tenant has it open.
  [[nodiscard]] std::optional<Access> access_to(ServedRegion& region, const Tenant& tenant) const;
  /// Null if the region has been revoked.
  std::shared_ptr<Grant> grant(const Found& found, const Tenant& tenant);
  [[nodiscard]] std::vector<RegionUse> use() const { return usage_.list(); }

  [[nodiscard]] std::vector<RegionInfo> list() const;
  /// The regions that have no name and that sessions keep alive, by themselves or in a folder.
  [[nodiscard]] std::vector<HeldRegion> held() const;

 private:
  using Names = std::map<std::string, ServedRegionRef, std::less<>>;
  /// A folder as it is now: whole, and for each tenant that may read only a part of it.
  struct Versions {
    FolderRef whole;
    std::map<std::shared_ptr<const Tenant>, FolderRef> parts{};
  };
  struct Attached {
    std::shared_ptr<const Tenant> tenant;
    std::weak_ptr<memory::Domain> domain;
  };
  /// What a change has displaced. Declare it before the lock, so that it is dropped after.
  /// Keeps a name, or a folder's prefix, in `being_published_`.
  class Publishing;

  struct Displaced {
    Catalog& catalog;
    std::vector<ServedRegionRef> regions{};
    std::vector<Versions> folders{};
    ~Displaced();
  };

  /// A registered served region, which a concurrent revoke may reach before it gets its name.
  ServedRegionRef prepare(const Region& region, std::string_view name);
  // These two are under `attached_mutex_`.
  void register_everywhere(ServedRegion& region, std::string_view name);
  void withdraw_unearned(ServedRegion& region, bool cuts_off) const;

  static bool sees_whole_folder(const Query& query);
  /// The part of the folder that the tenant may read, as it is now. Null if that is empty.
  FolderRef readable_version(const Query& query);
  [[nodiscard]] std::vector<std::string> present_names(const ServedRegion& region) const;
  /// Those of `access_to`.
  [[nodiscard]] std::vector<std::string> names_open_to(ServedRegion& region, const Tenant& tenant) const;
  /// Whether the tenant holds a version of a folder in which the region has this full name.
  [[nodiscard]] bool is_in_held_folder(const ServedRegion& region, std::string_view name, const Tenant& tenant) const;
  /// These may be the last to hold a pin, whose owner must not be released under a lock.
  struct KeptPins {
    Reclaimer& reclaimer;
    std::vector<std::shared_ptr<Pin>> all;
    ~KeptPins();
  };
  [[nodiscard]] KeptPins kept_pins() const;

  // Under the lock.
  [[nodiscard]] bool is_named(const ServedRegion& region, std::string_view name) const;
  void remove(Names::const_iterator name, Displaced& displaced);
  void folders_changed(std::string_view name, Displaced& displaced);
  void revoke_and_remove(const Revoked& regions, Displaced& displaced);
  [[nodiscard]] std::pair<Names::const_iterator, Names::const_iterator> names_in(std::string_view folder) const;
  /// Of what the tenant may read, or with none, of all.
  FolderRef current_version(std::string_view folder, const std::shared_ptr<const Tenant>& tenant);
  [[noreturn]] void fail_unknown(std::string_view kind, std::string_view name, const Tenant* tenant = nullptr) const;
  /// Names the first few regions and folders in the nearest folder around `name` that exists.
  [[nodiscard]] std::string neighbours_of(std::string_view name) const;

  std::shared_ptr<Reclaimer> reclaimer_;
  std::shared_ptr<StatusPage> status_;
  std::shared_ptr<RegionTable> regions_;
  std::shared_ptr<FolderVersions> versions_;
  Watches watches_;
  UsageTable usage_;

  std::shared_mutex attached_mutex_;  // Shared while registering, so that nothing is granted by a policy that has gone.
  std::vector<Attached> attached_;
  std::shared_ptr<const Policy> policy_;
  std::atomic<bool> changing_policy_ = false;  // From `attach` of another policy until `withdraw_excess` has ended.

  mutable std::mutex mutex_;                     // Taken after that, and before the locks of the parts above.
  std::list<std::string_view> being_published_;  // Regions don't forget the names that start with these.
  std::vector<std::weak_ptr<Pin>> pins_;
  Names names_;
  std::map<std::string, Versions, std::less<>> current_versions_;  // A cache, by the folder's name.
};

}  // namespace longarm::detail
