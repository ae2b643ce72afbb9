#pragma once

#include <longarm/region.hpp>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "base/file_stamp.hpp"
#include "base/mapping.hpp"
#include "fabric/device.hpp"
#include "memory/region_quota.hpp"

namespace longarm::detail {

/// A string that any thread may read or replace.
class LockedText {
 public:
  LockedText& operator=(std::string text) {
    const std::lock_guard lock(mutex_);
    text_.swap(text);
    return *this;
  }
  [[nodiscard]] std::string get() const {
    const std::lock_guard lock(mutex_);
    return text_;
  }

 private:
  mutable ForkSafeMutex mutex_;
  std::string text_;
};

/// What the copies of a Region share. All but `digest` and `executable` is constant once the Region exists.
struct RegionMemory final : fabric::MappedFile {
  enum class Kind : std::uint8_t {
    shared,    ///< A sealed memfd.
    plain,     ///< Ours, but with no descriptor, because the process has too few.
    wrapped,   ///< The program's.
    file,      ///< A file's page cache. The library never loads from it: the file may have been cut short.
    unmapped,  ///< A file's name and stamp, with no bytes. A server maps it while clients have it open.
    gpu,       ///< Settled, and ours or the program's. If CUDA IPC can share it, the descriptor says how.
  };

  Kind kind = Kind::wrapped;
  std::shared_ptr<const void> owner;  ///< Of wrapped memory.
  Descriptor descriptor;              ///< Of shared memory, or of the file.
  Mapping mapping;
  Bytes bytes;
  std::optional<Bytes> shown_on_gpu;  ///< What the program gets for them, which isn't settled.
  Access access = Access::read;
  LockedText digest;
  std::atomic<bool> executable = false;
  std::string file_name;
  std::optional<FileStamp> file_stamp;
  QuotaShare counted_descriptor;
  QuotaShare counted_zeros;

  [[nodiscard]] std::uint64_t size() const { return file_stamp ? file_stamp->size : bytes.size(); }
  /// Once true, it stays so. Always false for memory of other kinds.
  [[nodiscard]] bool file_has_changed() const noexcept;

  [[nodiscard]] bool copy(ConstBytes part, std::byte* into) const noexcept override;
  [[nodiscard]] bool unchanged() const noexcept override { return !file_has_changed(); }

 private:
  mutable std::atomic<bool> file_changed_ = false;
};

/// An empty memfd that can be sealed.
Descriptor create_memfd();
Descriptor reopen_for_reading(const Descriptor& memfd);
void resize_memfd(const Descriptor& memfd, std::uint64_t size);
/// Maps a memfd writable here. Afterwards nobody can resize it, and with `Access::read` nobody else can write it.
Mapping map_and_seal(const Descriptor& memfd, std::uint64_t size, Access access);

std::shared_ptr<RegionMemory> create_zeroed(std::uint64_t size, Access access);
/// Makes a region of a filled memfd, or of a copy of it if the region can't keep a descriptor.
std::shared_ptr<RegionMemory> adopt_memfd(Descriptor memfd, std::uint64_t size, Access access);

std::shared_ptr<RegionMemory> load_file(const std::filesystem::path& path, Access access);
/// Throws `stale` if the file isn't as `expected`.
std::shared_ptr<RegionMemory> map_file(const std::filesystem::path& path,
                                       const std::optional<FileStamp>& expected = {});
std::shared_ptr<RegionMemory> unmapped_file(const std::filesystem::path& path);

}  // namespace longarm::detail
