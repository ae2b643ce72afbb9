#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <longarm/bytes.hpp>

namespace longarm {

/// Tells whether a file's contents have changed. Renaming it, or another file over it, is no change.
/// Linux moves the time on before it writes, so a check after a read covers all that was read.
struct FileStamp {
  std::uint64_t size = 0;
  std::int64_t modified_seconds = 0;
  std::int64_t modified_nanoseconds = 0;

  static FileStamp of(const struct stat& facts) {
    return {static_cast<std::uint64_t>(facts.st_size), facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
  }
  bool operator==(const FileStamp&) const = default;

  /// False too if the file can't be inspected.
  [[nodiscard]] bool matches(int fd) const noexcept;
  /// Returns when any further write to the file will show. Call it before the first read.
  void settle(int fd) const;
};

/// Reads with no mapping, so a file that has been cut short raises no SIGBUS. False unless all of `into` was filled.
[[nodiscard]] bool read_file_at(int fd, std::uint64_t offset, Bytes into) noexcept;

}  // namespace longarm
