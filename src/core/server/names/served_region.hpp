#pragma once

#include "local/status_page.hpp"
#include "memory/pin.hpp"
#include "server/names/holders.hpp"
#include "server/rights/usage.hpp"

namespace longarm::detail {

/// One token's way to a served region, with one kind of access: keys in that token's domains, and a slot in the status
/// page.
struct Grant {
  const std::string token;
  const Access access;
  const std::shared_ptr<Usage> usage;
  std::uint32_t status_slot = 0;
  // For holders. A region that is mapped when open has these only then.
  const RegionMemory* memory = nullptr;
  std::shared_ptr<const RegionMemory> mapped{};
  std::unique_ptr<Pin> pin{};
};

/// A region as one server's clients see it: an ID, and a grant for each token that may reach it. Thread-safe.
///
/// It is live, then revoked, then released. Once revoked it takes no new holder. It is released only when the last
/// holder has gone, so a holder may use `memory` and its grant with no lock.
class ServedRegion {
 public:
  ServedRegion(std::shared_ptr<RegionMemory> memory, std::string digest, std::shared_ptr<StatusPage> status);
  ServedRegion(const ServedRegion&) = delete;
  ServedRegion& operator=(const ServedRegion&) = delete;
  ~ServedRegion() { revoke(); }

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& digest() const { return digest_; }
  [[nodiscard]] bool executable() const { return executable_; }
  [[nodiscard]] WallTime published() const { return published_; }
  /// Whether these lie in its memory.
  [[nodiscard]] bool contains(ConstBytes bytes) const {
    return !std::less()(bytes.data(), bytes_.data()) &&
           !std::less()(bytes_.data() + bytes_.size(), bytes.data() + bytes.size());
  }
  [[nodiscard]] RegionInfo info(std::string name) const {
    return {std::move(name), size_, access_, id_, digest_, on_gpu_, executable_, published_};
  }
  Holders& holders() { return holders_; }

  [[nodiscard]] bool is_mapped_when_open() const { return mapped_when_open_; }
  /// Of such a region. Null while nobody has it open.
  [[nodiscard]] std::shared_ptr<const RegionMemory> mapped();
  /// Lets go of such a region's mapping and keys, unless it has a holder or is being registered.
  void unmap_if_unused();

  /// Within `Holders::unless_closed`.
  [[nodiscard]] const RegionMemory& memory() const { return *memory_; }
  /// The token's grant of as much of `access` as the region allows. A new one counts under `name`. Null once revoked.
  std::shared_ptr<Grant> grant(const std::string& token, Access access, UsageTable& usage, std::string_view name);
  /// For holders. Nothing for host memory; otherwise empty, or why the device can't reach it and there are no keys.
  std::optional<std::string> gpu_obstacle(Grant& grant, memory::Domain& domain) const {
    return on_gpu_ ? std::optional(grant.pin->gpu_obstacle(domain)) : std::nullopt;
  }
  /// Registers the memory ahead of the first open, unless it has been released.
  void register_in(Grant& grant, memory::Domain& domain);
  /// Ends the grants that are `unwanted`, whose holders have gone. Returns when their keys are dead.
  /// With `cuts_off`, clients that were cut off may still have it mapped, and must never find it live again.
  void withdraw(const std::function<bool(const Grant&)>& unwanted, bool cuts_off);
  [[nodiscard]] bool has_named_grant();

  /// Turns new holders and local clients away. The keys still work.
  void revoke();
  [[nodiscard]] bool revoked() const { return revoked_; }
  /// Returns when no device can touch the memory. The first caller gets the memory, to drop under no lock.
  [[nodiscard]] std::shared_ptr<RegionMemory> release();

 private:
  void give_pin(Grant& grant);

  std::mutex registering_;
  std::shared_ptr<RegionMemory> memory_;
  std::shared_ptr<StatusPage> status_;
  const std::uint64_t id_;
  const ConstBytes bytes_;
  const std::uint64_t size_;
  const bool mapped_when_open_;
  const Access access_;
  const bool on_gpu_;
  const bool executable_;
  const WallTime published_ = std::chrono::floor<WallTime::duration>(std::chrono::system_clock::now());
  const std::string digest_;
  std::atomic<bool> revoked_ = false;
  Holders holders_;
  std::mutex grants_mutex_;  // Unlike `registering_`, it is held only briefly.
  std::vector<std::shared_ptr<Grant>> grants_;
  std::set<std::uint32_t> withdrawn_slots_;
  std::weak_ptr<const RegionMemory> mapped_;
};

/// Keeps a served region from being released, unless it is revoked. Names, folder versions and sessions have these.
/// Dropping the last one can run the program's code, so never do it under a lock.
using ServedRegionRef = std::shared_ptr<ServedRegion>;

}  // namespace longarm::detail
