#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstring>
#include <longarm/status.hpp>
#include <memory>

#include "base/mapping.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

/// A region of a server on this host, mapped into this process, beside that server's status page.
class LocalMapping {
 public:
  /// Throws `protocol` unless the descriptors can't shrink below what is mapped.
  LocalMapping(const local::LocalDescriptors& descriptors, const RegionInfo& region, std::uint32_t slot);

  // The copies are thread-safe, and their ranges have been checked. Ask `live` before and after them.
  void read(std::uint64_t offset, Bytes into) const { std::memcpy(into.data(), data() + offset, into.size()); }
  void write(std::uint64_t offset, ConstBytes from) const { std::memcpy(data() + offset, from.data(), from.size()); }
  /// Only of a writable region.
  [[nodiscard]] std::byte* data() const { return region_.bytes().data(); }

  /// Gives the server's memory back, for good. Copies that are under way on other threads go on, but mean nothing.
  void let_go() noexcept;

  /// A private, copy-on-write mapping of the region, which the pointer owns.
  static std::shared_ptr<std::byte> view(const local::LocalDescriptors& descriptors, const RegionInfo& region);

  /// Whether the server runs, and still serves the region.
  [[nodiscard]] bool live() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);  // The copy stays on its side of the check.
    // When its owner dies, the kernel clears the thread ID from a robust futex.
    return (std::atomic_ref(*owner_).load(std::memory_order_acquire) & FUTEX_TID_MASK) != 0 &&
           std::atomic_ref(*slot_).load(std::memory_order_acquire) == region_id_;
  }

 private:
  Mapping region_;
  Mapping status_;
  std::uint32_t* owner_;
  std::uint64_t* slot_;
  std::uint64_t region_id_;
};

}  // namespace longarm::detail
