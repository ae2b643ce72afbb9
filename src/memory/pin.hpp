#pragma once

#include <longarm/buffer.hpp>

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
  ~Pin() { deregister(); }

  [[nodiscard]] Bytes bytes() const { return bytes_; }

  /// Registers on first use. The keys last as long as both the domain and the pin, or until `deregister`.
  const memory::Keys& keys(memory::Domain& domain) {
    return first_domain_.load(std::memory_order_acquire) == domain.serial() ? *first_keys_ : find_or_register(domain);
  }
  void deregister();

 private:
  const memory::Keys& find_or_register(memory::Domain& domain);

  Mapping mapping_;
  Bytes bytes_;
  fabric::Rights rights_;
  // The keys in the first domain to use it, which are found with no lock.
  std::atomic<std::uint64_t> first_domain_ = 0;
  const memory::Keys* first_keys_ = nullptr;
  std::mutex mutex_;
  std::vector<std::weak_ptr<memory::Domain>> domains_;
};

/// Throws `host_limit` unless the host has `size` bytes to spare for `purpose`.
void check_memory_available(std::uint64_t size, std::string_view purpose);

}  // namespace longarm::detail
