#pragma once
// What all the regions of this process take of the host, whichever servers they belong to. Thread-safe.

#include <atomic>
#include <cstdint>
#include <utility>

namespace longarm::detail {

/// Adds to a total for as long as it lives.
class QuotaShare {
 public:
  QuotaShare() = default;
  QuotaShare(std::atomic<std::uint64_t>& total, std::uint64_t amount) : total_(&total), amount_(amount) {
    total += amount;
  }
  QuotaShare(QuotaShare&& other) noexcept : total_(std::exchange(other.total_, nullptr)), amount_(other.amount_) {}
  QuotaShare& operator=(QuotaShare&& other) noexcept {
    std::swap(total_, other.total_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~QuotaShare() {
    if (total_ != nullptr) *total_ -= amount_;
  }

  explicit operator bool() const { return total_ != nullptr; }

 private:
  std::atomic<std::uint64_t>* total_ = nullptr;
  std::uint64_t amount_ = 0;
};

/// Regions of at least this size are few, and gain most from the local transport.
inline constexpr std::uint64_t large_region_size = std::uint64_t{16} << 20U;

/// Counts a region's descriptor and mapping. Empty once regions have their share of the process's limits on those:
/// a quarter, or half for a large region. The rest is for clients and for the program.
QuotaShare try_count_descriptor(std::uint64_t region_size);
/// For a region that can't do without one.
QuotaShare count_descriptor();

/// Counts zeroed memory, which takes nothing until it is written, and warns when the host couldn't hold all of it.
QuotaShare count_zeroed(std::uint64_t size);

}  // namespace longarm::detail
