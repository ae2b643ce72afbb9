#pragma once

#include <sys/stat.h>

#include <longarm/bytes.hpp>
#include <string>

#include "base/descriptor.hpp"

namespace longarm::cli {

/// A file that appears whole, at `commit`, or not at all. One at a time in a process.
/// Standard output, a device or a FIFO is written as it is.
class OutputFile {
 public:
  /// An empty path, or "-", is standard output. A symbolic link is followed.
  explicit OutputFile(const std::string& path);
  /// A file under `folder`, which is made if need be. `relative` came from a server: it is checked, and no symbolic
  /// link in it is followed.
  OutputFile(const std::string& folder, std::string_view relative);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(ConstBytes bytes) const;
  void commit();

 private:
  void begin_replacement();

  std::string name_;  // For messages.
  std::string action_;
  Descriptor folder_;  // Closed if the output is written as it is.
  std::string leaf_;
  Descriptor fd_;
};

inline bool is_standard_output(std::string_view path) { return path.empty() || path == "-"; }

/// Whether a name is a path that stays under the folder that it is taken from.
bool stays_inside(std::string_view relative);

}  // namespace longarm::cli
