#pragma once

#include <array>
#include <longarm/buffer.hpp>
#include <map>
#include <set>

#include "base/mapping.hpp"
#include "memory/domain.hpp"

namespace longarm::detail {

/// Memory that is registered once in each domain that uses it. Thread-safe.
class Pin {
 public:
  /// What a Buffer needs: this end's transfers, and windows for calls.
  static constexpr fabric::Rights buffer_rights{.local_write = true, .read_sink = true, .bind = true};

  /// Memory that someone else keeps alive.
  Pin(Bytes memory, fabric::Rights rights) : bytes_(memory), rights_(rights) {}
  /// Zeroed memory of its own. Throws `host_limit`.
  explicit Pin(std::size_t size);
  ~Pin() { deregister(); }  // Before the owners go.

  [[nodiscard]] Bytes bytes() const { return bytes_; }

  /// Registers on first use. The keys last as long as both the domain and the pin, or until `deregister`.
  const memory::Keys& keys(memory::Domain& domain) {
    const memory::Keys* const known = known_keys(domain.serial());
    return known != nullptr ? *known : find_or_register(domain);
  }
  /// Takes no lock. Null if the memory isn't registered there, or so many domains came before that it isn't cached.
  [[nodiscard]] const memory::Keys* known_keys(std::uint64_t domain_serial) const {
    for (const Cached& entry : cache_) {
      if (entry.domain.load(std::memory_order_acquire) == domain_serial) return entry.keys;
    }
    return nullptr;
  }

  /// For GPU memory: registers it, or else says why the device can't reach it. A failure isn't tried again.
  std::string gpu_obstacle(memory::Domain& domain);

  /// Keeps something of the program's for as long as the pin lives.
  void add_owner(std::shared_ptr<const void> owner);
  [[nodiscard]] bool has_owner() const { return has_owner_.load(std::memory_order_relaxed); }

  void deregister();
  /// In one domain, while other threads may use the pin. Its next use there registers it again.
  void deregister_in(memory::Domain& domain);

 private:
  const memory::Keys& find_or_register(memory::Domain& domain);

  Mapping mapping_;
  Bytes bytes_;
  fabric::Rights rights_;
  // An entry is written once, its domain last. A host has up to eight cards, and tcp.
  struct Cached {
    std::atomic<std::uint64_t> domain = 0;
    const memory::Keys* keys = nullptr;
  };
  std::array<Cached, 9> cache_;
  std::atomic<bool> has_owner_ = false;
  std::mutex mutex_;
  std::vector<std::weak_ptr<memory::Domain>> domains_;
  std::map<std::uint64_t, std::string> gpu_obstacles_;  // By the domain's serial.
  std::set<std::shared_ptr<const void>, std::owner_less<>> owners_;
};

/// Throws `host_limit` unless the host has `size` bytes to spare for `purpose`.
void check_memory_available(std::uint64_t size, std::string_view purpose);

}  // namespace longarm::detail
