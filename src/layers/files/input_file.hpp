#pragma once

#include <sys/stat.h>

#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/mapping.hpp"

namespace longarm::files {

/// A file to read, or standard input.
class InputFile {
 public:
  struct Contents {
    Mapping memory;
    ConstBytes bytes;
  };

  /// An empty path, or "-", is standard input.
  explicit InputFile(const std::string& path);

  /// For messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// How much there is to read. Nothing for a pipe and the like.
  [[nodiscard]] std::optional<std::uint64_t> length() const { return length_; }
  /// Its `file_version` when it was opened.
  [[nodiscard]] std::string version() const;
  /// Whether `read` would return at once.
  [[nodiscard]] bool ready() const;

  /// Waits for some bytes, and returns how many. 0 is the end.
  /// Throws `corrupt` if a regular file has been written since it was opened, so its bytes are all of one version.
  std::size_t read(Bytes into);
  /// Hashes the next `most` bytes or so, or all that is left, and returns how many.
  std::uint64_t add_to(Digest& digest, std::uint64_t most);
  /// Of all that is left.
  std::string digest();
  /// All that is left, or `limit` and one more byte if there is more than that.
  Contents read_all(std::uint64_t limit);

 private:
  [[nodiscard]] bool wait_until_ready(int timeout_ms) const;
  void check_unchanged() const;

  std::string name_;
  Descriptor fd_;
  std::optional<std::uint64_t> length_;
  struct stat opened_ {};
};

}  // namespace longarm::files
