#pragma once

#include <map>

#include "server/names/export_table.hpp"
#include "server/names/folder_versions.hpp"
#include "server/names/watches.hpp"

namespace longarm::detail {

/// A server's names, and the regions and folders behind them. Thread-safe.
/// Nothing is registered or freed under its lock. A folder is whatever has names that start with its own and a slash.
class Catalog {
 public:
  struct Query {
    std::string_view name;
    std::uint64_t after = 0;              ///< An ID that counts as not found.
    Watches::Watcher* watcher = nullptr;  ///< If nothing is found, it watches the name, with no change in between.
  };
  /// Exports that have been revoked and have lost their names, but may still have holders.
  using Revoked = std::vector<ExportTable::Match>;

  explicit Catalog(const std::shared_ptr<Reclaimer>& reclaimer);

  [[nodiscard]] StatusPage& status_page() const { return *status_; }
  Watches& watches() { return watches_; }

  /// Registers every region with these, now and as each is published.
  void attach(const std::vector<std::shared_ptr<memory::Domain>>& domains);
  /// Does the same for memory that has no name, while it lives: a server thread has no time to register it.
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
  ExportRef find_region(std::uint64_t id) const;
  FolderRef find_folder(std::uint64_t id) const;

  [[nodiscard]] std::vector<RegionInfo> list() const;
  /// The regions that have no name and that sessions keep alive, by themselves or in a folder.
  [[nodiscard]] std::vector<HeldRegion> held() const;

 private:
  using Names = std::map<std::string, ExportRef, std::less<>>;
  /// What a change has displaced. Declare it before the lock, so that it is dropped after.
  struct Displaced {
    std::vector<Names::node_type> names;
    std::vector<FolderRef> folders;
  };

  /// A registered export, which a concurrent revoke may reach before it gets its name.
  ExportRef prepare(const Region& region);

  // Under the lock.
  void remove(Names::const_iterator name, Displaced& displaced);
  void folders_changed(std::string_view name, Displaced& displaced);
  void revoke_and_remove(const Revoked& regions, Displaced& displaced);
  [[nodiscard]] std::pair<Names::const_iterator, Names::const_iterator> names_in(std::string_view folder) const;
  FolderRef current_version(std::string_view folder);
  [[noreturn]] void fail_unknown(std::string_view kind, std::string_view name) const;

  std::shared_ptr<StatusPage> status_;
  std::shared_ptr<ExportTable> exports_;
  std::shared_ptr<FolderVersions> versions_;
  Watches watches_;
  mutable std::mutex mutex_;  // Taken before the locks of the three above.
  std::vector<std::weak_ptr<memory::Domain>> domains_;
  std::vector<std::weak_ptr<Pin>> pins_;
  Names names_;
  std::map<std::string, FolderRef, std::less<>> current_versions_;  // A cache, by the folder's name.
};

}  // namespace longarm::detail
