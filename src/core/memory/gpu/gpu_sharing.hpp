#pragma once
// A GPU region as another process of this host reaches it: by CUDA IPC.
//
// The region's descriptor is a memfd that holds its IPC handle. Unlike shared host memory, wrapped GPU memory is reused
// once it is revoked. So a client locks one byte of that file while its copy could do harm, and looks whether the
// region is live only then; the server first marks it as revoked, and then waits until that byte is free.

#include <longarm/options.hpp>

#include <functional>
#include <mutex>
#include "base/descriptor.hpp"
#include "memory/gpu/gpu.hpp"

namespace longarm::memory {

/// The descriptor for settled memory. Empty if the driver can't share that, as with the virtual memory interface.
Descriptor share_gpu_memory(ConstBytes memory);
/// For a region that has been marked as revoked. False if a client's copy is still under way after `limit`.
bool wait_for_gpu_clients(const Descriptor& shared, std::uint64_t region_id, Duration limit);

/// The same for their mappings, which CUDA wants closed before the memory is freed, and which keep it allocated.
bool wait_for_gpu_mappings(const Descriptor& shared, std::uint64_t region_id, Duration limit);

/// A server's GPU memory, mapped into this process. Thread-safe.
class ImportedGpuMemory {
 public:
  /// It may block for a second, to open the GPU. Throws why it can't be had.
  ImportedGpuMemory(Descriptor shared, std::uint64_t region_id, std::uint64_t size);

  /// Settled.
  [[nodiscard]] Bytes bytes() const { return bytes_; }
  /// What a copy holds while it runs: the mapping, and a lock that holds a revoke back if the copy could do harm.
  struct Use {
    std::shared_ptr<void> mapping;
    Descriptor lock;
  };
  /// Look whether the region is live afterwards.
  [[nodiscard]] Use use(bool writing) const;

  /// Has a thread of the library's close the mapping once `is_live` is false, even if the program is idle.
  static void unmap_when_revoked(const std::shared_ptr<const ImportedGpuMemory>& memory, std::function<bool()> is_live);

 private:
  Descriptor shared_;
  std::uint64_t region_id_;
  bool is_own_ = false;  // The server is this process, so nothing is mapped.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<void> mapping_;
  Bytes bytes_;
};

}  // namespace longarm::memory
