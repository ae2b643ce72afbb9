#pragma once

#include <linux/futex.h>

#include <atomic>
#include <longarm/status.hpp>

#include "base/mapping.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

/// A region of a server on this host, mapped into this process, beside that server's status page.
class LocalMapping {
 public:
  /// Throws `protocol` unless the descriptors can't shrink below what is mapped.
  LocalMapping(const local::LocalDescriptors& descriptors, const RegionInfo& region, std::uint32_t slot);

  [[nodiscard]] std::byte* data() const { return region_.bytes().data(); }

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
