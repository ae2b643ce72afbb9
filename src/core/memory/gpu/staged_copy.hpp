#pragma once

#include <longarm/remote_region.hpp>

#include "memory/gpu/gpu.hpp"

namespace longarm::memory {

/// Copies between GPUs and host memory that isn't pinned, through pinned pieces. The CPU fills or empties one piece
/// while the GPU works on another, and a long copy takes several threads, since one is far slower than the bus.
struct StagedCopy {
  /// Returns when every copy has ended, even if it throws.
  void run() const;

  bool to_gpu = false;
  std::uint64_t size = 0;
  /// Gives the next parts, of at most `room` bytes in all, or none at the end. One thread at a time calls it.
  std::function<void(std::uint64_t room, std::vector<Extent>& parts)> next;
  /// Where a part lies on its GPU. It is settled.
  std::function<std::byte*(const Extent& part)> gpu_side;
  /// Copies a part from the host's memory to `staged`, or back.
  std::function<void(const Extent& part, Bytes staged)> host_side;
};

}  // namespace longarm::memory
