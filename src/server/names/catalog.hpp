#pragma once

#include <map>
#include <shared_mutex>

#include "server/names/export_table.hpp"
#include "server/names/folder_versions.hpp"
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
  /// Exports that have been revoked and have lost their names, but may still have holders.
  using Revoked = std::vector<ExportTable::Match>;

  explicit Catalog(const std::shared_ptr<Reclaimer>& reclaimer);

  [[nodiscard]] StatusPage& status_page() const { return *status_; }
  Watches& watches() { return watches_; }

  /// Registers every region in those of these whose tokens may reach it, now and as each is published.
  void attach(const std::vector<Realm>& realms, std::shared_ptr<const Policy> policy);
  /// Ends what `earlier` granted beyond the policy that is attached. No session may still have any of that.
  void withdraw_excess(const Policy& earlier);
  /// With no more access than the tenant has.
  [[nodiscard]] std::string listing_for(const Tenant& tenant, const FolderVersion& version) const;
  /// As `attach`, for memory that has no name, while it lives: a server thread has no time to register it.
  void keep_registered(const std::shared_ptr<Pin>& pin);

  void publish(std::string_view name, const Region& region);
  void publish_folder(std::string_view name, const std::map<std::string, Region>& regions);
  void unpublish(std::string_view name);
  void clear();

  /// Every region that has or had this name.
  Revoked revoke(std::string_view name);
  Revoked revoke(const RegionMemory& memory);
  Revoked revoke_all();
  /// For a revoked export whose holders have gone. Drop the memory under no lock.
  [[nodiscard]] std::shared_ptr<RegionMemory> release(Export& region) { return exports_->release(region); }

  // These throw `not_found`.
  ExportRef find_region(const Query& query) const;
  FolderRef find_folder(const Query& query);
  // These throw `stale`.
  ExportRef find_region(std::uint64_t id, const Tenant& tenant) const;
  FolderRef find_folder(std::uint64_t id, const Tenant& tenant) const;
  [[nodiscard]] bool has(std::string_view name, bool as_folder) const;

  /// By all the names that the region has had.
  [[nodiscard]] std::optional<Access> access_to(const Export& region, const Tenant& tenant) const;
  /// For a region that the tenant has found, by `name` unless that is empty. Null if it has been revoked.
  std::shared_ptr<Grant> grant(Export& region, const Tenant& tenant, std::string_view name);
  [[nodiscard]] std::vector<RegionUse> use() const { return usage_.list(); }

  [[nodiscard]] std::vector<RegionInfo> list() const;
  /// The regions that have no name and that sessions keep alive, by themselves or in a folder.
  [[nodiscard]] std::vector<HeldRegion> held() const;

 private:
  using Names = std::map<std::string, ExportRef, std::less<>>;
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
  struct Displaced {
    std::vector<Names::node_type> names;
    std::vector<Versions> folders;
  };

  /// A registered export, which a concurrent revoke may reach before it gets its name.
  ExportRef prepare(const Region& region, std::string_view name);
  /// Under `attached_mutex_`.
  void register_everywhere(Export& region, std::string_view name);
  /// These may be the last to hold a pin, whose owner must not be released under a lock.
  struct KeptPins {
    Reclaimer& reclaimer;
    std::vector<std::shared_ptr<Pin>> all;
    ~KeptPins();
  };
  [[nodiscard]] KeptPins kept_pins() const;

  // Under the lock.
  void remove(Names::const_iterator name, Displaced& displaced);
  void folders_changed(std::string_view name, Displaced& displaced);
  void revoke_and_remove(const Revoked& regions, Displaced& displaced);
  [[nodiscard]] std::pair<Names::const_iterator, Names::const_iterator> names_in(std::string_view folder) const;
  /// Of what the tenant may read, or with none, of all.
  FolderRef current_version(std::string_view folder, const std::shared_ptr<const Tenant>& tenant);
  [[noreturn]] void fail_unknown(std::string_view kind, std::string_view name, const Tenant* tenant = nullptr) const;

  std::shared_ptr<Reclaimer> reclaimer_;
  std::shared_ptr<StatusPage> status_;
  std::shared_ptr<ExportTable> exports_;
  std::shared_ptr<FolderVersions> versions_;
  Watches watches_;
  UsageTable usage_;

  std::shared_mutex attached_mutex_;  // Shared while registering, so that nothing is granted by a policy that has gone.
  std::vector<Attached> attached_;
  std::shared_ptr<const Policy> policy_;

  mutable std::mutex mutex_;  // Taken after that, and before the locks of the parts above.
  std::vector<std::weak_ptr<Pin>> pins_;
  Names names_;
  std::map<std::string, Versions, std::less<>> current_versions_;  // A cache, by the folder's name.
};

}  // namespace longarm::detail
