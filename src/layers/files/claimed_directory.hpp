#pragma once

#include <filesystem>
#include <longarm/error.hpp>
#include <string>

#include "base/descriptor.hpp"

namespace longarm::files {

/// A directory that holds one of Longarm's stored formats, locked against other servers.
class ClaimedDirectory {
 public:
  /// Makes it if need be, for this user alone. The file `marker` in it has the line `format`. Since files in it get
  /// deleted, one that has files but no marker is refused. `user` is for messages, such as "bucket".
  ClaimedDirectory(const std::filesystem::path& path, const std::filesystem::path& marker, std::string_view format,
                   std::string_view user);

  /// With no link in it.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int fd() const { return lock_.get(); }
  /// Lets another server have it. Thread-safe.
  void unlock() const noexcept;

 private:
  std::filesystem::path path_;
  Descriptor lock_;
};

/// A `filesystem_error` as one of ours. `fallback` is for one that names no path.
Error as_error(const std::filesystem::filesystem_error& error, const std::filesystem::path& fallback);

}  // namespace longarm::files
