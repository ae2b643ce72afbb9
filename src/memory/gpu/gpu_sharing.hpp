#pragma once
// A GPU region as another process of this host reaches it: by CUDA IPC.
//
// The region's descriptor is a memfd that holds its IPC handle. Unlike shared host memory, wrapped GPU memory is reused
// once it is revoked. So a client locks one byte of that file while its copy could do harm, and looks whether the
// region is live only then; the server first marks it as revoked, and then waits until that byte is free.

#include <longarm/options.hpp>

#include "base/descriptor.hpp"
#include "memory/gpu/gpu.hpp"

namespace longarm::memory {

/// The descriptor for settled memory. Empty if the driver can't share that, as with the virtual memory interface.
Descriptor share_gpu_memory(ConstBytes memory);
/// For a region that has been marked as revoked. False if a client's copy is still under way after `limit`.
bool wait_for_gpu_clients(const Descriptor& shared, std::uint64_t region_id, Duration limit);

/// A server's GPU memory, mapped into this process. Thread-safe.
class ImportedGpuMemory {
 public:
  /// It may block for a second, to open the GPU. Throws why it can't be had.
  ImportedGpuMemory(Descriptor shared, std::uint64_t region_id, std::uint64_t size);

  /// Settled.
  [[nodiscard]] Bytes bytes() const { return bytes_; }
  /// Holds a revoke back until the result goes. Another process's memory can be read without.
  [[nodiscard]] Descriptor lock(bool writing) const;

 private:
  Descriptor shared_;
  std::uint64_t region_id_;
  std::shared_ptr<void> mapping_;  // None if the server is this process.
  Bytes bytes_;
};

}  // namespace longarm::memory
