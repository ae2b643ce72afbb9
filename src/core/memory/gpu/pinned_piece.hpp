#pragma once

#include "memory/gpu/gpu.hpp"
#include "memory/pin.hpp"

namespace longarm::memory {

/// A loan of host memory that every GPU and every RDMA device can reach. It is made on demand, and kept for reuse.
class PinnedPiece {
 public:
  static constexpr std::size_t small = 64_KiB;
  static constexpr std::size_t large = 2_MiB;
  /// What the process pins for pieces, but for those that are `needed`.
  static constexpr std::size_t budget = 256_MiB;

  PinnedPiece() = default;
  /// The smaller size that holds `wanted`, or else a large one. Empty once the budget is spent, unless it is `needed`
  /// by a connection or a thread that has no other, so that nobody waits for a stranger's piece.
  PinnedPiece(Gpu& gpu, std::uint64_t wanted, bool needed);

  explicit operator bool() const { return pin_ != nullptr; }
  [[nodiscard]] Bytes bytes() const { return pin_->bytes(); }

 private:
  struct GiveBack {
    void operator()(detail::Pin* pin) const noexcept;
  };
  std::unique_ptr<detail::Pin, GiveBack> pin_;
};

}  // namespace longarm::memory
