#pragma once

#include <linux/futex.h>

#include <atomic>
#include <cstring>
#include <longarm/status.hpp>
#include <memory>

#include "base/mapping.hpp"
#include "base/memory_order.hpp"
#include "local/socket.hpp"
#include "memory/gpu/gpu_sharing.hpp"

namespace longarm::detail {

/// Maps a server's memfd. Throws `protocol` if it could end before `size`, since a touch there would kill the process.
Mapping map_sealed(const Descriptor& file, std::uint64_t size, bool writable);

/// A region of a server on this host, mapped into this process, beside that server's status page.
/// A mapped file is read through its descriptor instead, because it may be cut short.
class LocalMapping {
 public:
  /// Throws `protocol` unless the descriptors can't shrink below what is mapped. A region on a GPU comes as `gpu`.
  LocalMapping(const local::LocalDescriptors& descriptors, const RegionInfo& region, std::uint32_t slot,
               std::shared_ptr<const memory::ImportedGpuMemory> gpu = {});

  // The copies are thread-safe, and their ranges have been checked. Ask `live` before and after them.
  /// Throws `stale` if the region is a file that has changed.
  void read(std::uint64_t offset, Bytes into) const {
    if (file_) [[unlikely]]
      return read_file(offset, into);
    std::memcpy(into.data(), data() + offset, into.size());
  }
  void write(std::uint64_t offset, ConstBytes from) const { std::memcpy(data() + offset, from.data(), from.size()); }
  /// Null for a file. Only a writable region may be written.
  [[nodiscard]] std::byte* data() const { return region_.bytes().data(); }

  /// Only of a region on a GPU, which has nothing else, and only until `let_go`.
  [[nodiscard]] const memory::ImportedGpuMemory& gpu() const { return *gpu_; }

  /// Gives the server's memory back, for good. Copies that are under way on other threads go on, but mean nothing.
  void let_go() noexcept;

  /// A private, copy-on-write mapping of the region, which the pointer owns. Throws `not_supported` for a file.
  static std::shared_ptr<std::byte> view(const local::LocalDescriptors& descriptors, const RegionInfo& region);

  /// Whether the server runs, and still serves the region.
  [[nodiscard]] bool live() const {
    order_loads();  // If the copy has seen bytes that the server wrote after a revoke, the check sees the revoke.
    return shows(*owner_, *slot_, region_id_);
  }

 private:
  struct File {
    Descriptor descriptor;
    FileStamp stamp;
    std::string region_name;
  };

  static bool shows(std::uint32_t& owner, std::uint64_t& slot, std::uint64_t region_id) {
    // When its owner dies, the kernel clears the thread ID from a robust futex.
    return (std::atomic_ref(owner).load(std::memory_order_acquire) & FUTEX_TID_MASK) != 0 &&
           std::atomic_ref(slot).load(std::memory_order_acquire) == region_id;
  }
  void read_file(std::uint64_t offset, Bytes into) const;

  std::unique_ptr<File> file_;
  std::shared_ptr<const memory::ImportedGpuMemory> gpu_;
  Mapping region_;
  Mapping status_;
  std::uint32_t* owner_;
  std::uint64_t* slot_;
  std::uint64_t region_id_;
};

}  // namespace longarm::detail
