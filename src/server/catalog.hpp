#pragma once
// A server's names, and the regions behind them.

#include <map>
#include <set>

#include "local/status_page.hpp"
#include "memory/pin.hpp"

namespace longarm::detail {

/// A region as clients see it. Its names and the connections that have it open keep it alive.
class Export {
 public:
  Export(std::shared_ptr<RegionMemory> memory, std::shared_ptr<StatusPage> status);
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() { revoke(); }

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const RegionMemory& memory() const { return *memory_; }
  [[nodiscard]] std::uint32_t status_slot() const { return slot_; }
  Pin& pin() { return pin_; }

  /// Tells local clients. The keys work until the pin is deregistered.
  void revoke();
  [[nodiscard]] bool revoked() const { return revoked_; }

 private:
  std::shared_ptr<RegionMemory> memory_;
  std::shared_ptr<StatusPage> status_;
  std::uint64_t id_;
  std::uint32_t slot_;
  std::atomic<bool> revoked_ = false;
  Pin pin_;
};

/// Thread-safe. Nothing slow happens under its lock.
class Catalog {
 public:
  Catalog() : status_(std::make_shared<StatusPage>()) {}
  [[nodiscard]] StatusPage& status_page() const { return *status_; }

  /// Registers every region with these, now and as each is published.
  void attach(const std::vector<std::shared_ptr<memory::Domain>>& domains);

  void publish(std::string_view name, std::shared_ptr<RegionMemory> memory);
  void unpublish(std::string_view name);
  /// Revokes every live region that has had this name, takes all their names away, and returns them.
  std::vector<std::shared_ptr<Export>> revoke(std::string_view name);
  void clear();

  /// Throws `not_found`, naming regions that exist.
  std::shared_ptr<Export> find(std::string_view name) const;
  /// Throws `stale`.
  std::shared_ptr<Export> find(std::uint64_t id) const;
  [[nodiscard]] std::vector<RegionInfo> list() const;

 private:
  struct Known {
    std::weak_ptr<Export> region;
    std::set<std::string, std::less<>> names_had;
  };

  std::shared_ptr<Export> export_of(std::shared_ptr<RegionMemory> memory);
  void forget_freed();
  [[noreturn]] void fail_unknown(std::string_view name) const;

  std::shared_ptr<StatusPage> status_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<memory::Domain>> domains_;
  std::map<std::string, std::shared_ptr<Export>, std::less<>> names_;
  std::unordered_map<std::uint64_t, Known> known_;
  std::unordered_map<const RegionMemory*, std::weak_ptr<Export>> by_memory_;
  std::size_t forget_at_ = 0;
};

}  // namespace longarm::detail
