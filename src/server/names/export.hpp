#pragma once

#include "local/status_page.hpp"
#include "memory/pin.hpp"
#include "server/names/holders.hpp"

namespace longarm::detail {

/// A region as one server's clients see it: an ID, keys, and a slot in the status page. Thread-safe.
///
/// It is live, then revoked, then released. Once revoked it takes no new holder. It is released only when the last
/// holder has gone, so a holder may use `memory` and `keys` with no lock.
class Export {
 public:
  Export(std::shared_ptr<RegionMemory> memory, std::string digest, std::shared_ptr<StatusPage> status);
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() { revoke(); }

  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] const std::string& digest() const { return digest_; }
  [[nodiscard]] std::uint32_t status_slot() const { return slot_; }
  [[nodiscard]] RegionInfo info(std::string name) const {
    return {std::move(name), size_, access_, id_, digest_, on_gpu_};
  }
  Holders& holders() { return holders_; }

  /// For holders, and within `Holders::unless_closed`.
  [[nodiscard]] const RegionMemory& memory() const { return *memory_; }
  /// For holders.
  const memory::Keys& keys(memory::Domain& domain) { return pin_.keys(domain); }
  /// For holders. Nothing for host memory; otherwise empty, or why the device can't reach it and there are no `keys`.
  std::optional<std::string> gpu_obstacle(memory::Domain& domain) {
    return on_gpu_ ? std::optional(pin_.gpu_obstacle(domain)) : std::nullopt;
  }
  /// Registers the memory ahead of the first open, unless it has been released.
  void register_in(memory::Domain& domain);

  /// Turns new holders and local clients away. The keys still work.
  void revoke();
  [[nodiscard]] bool revoked() const { return revoked_; }
  /// Returns when no device can touch the memory. The first caller gets the memory, to drop under no lock.
  [[nodiscard]] std::shared_ptr<RegionMemory> release();

 private:
  std::mutex registering_;
  std::shared_ptr<RegionMemory> memory_;
  std::shared_ptr<StatusPage> status_;
  const std::uint64_t id_;
  const std::uint64_t size_;
  const Access access_;
  const bool on_gpu_;
  const std::string digest_;
  const std::uint32_t slot_;
  std::atomic<bool> revoked_ = false;
  Holders holders_;
  Pin pin_;
};

/// Keeps an export from being released, unless it is revoked. Names, folder versions and sessions have these.
/// Dropping the last one can run the program's code, so never do it under a lock.
using ExportRef = std::shared_ptr<Export>;

}  // namespace longarm::detail
