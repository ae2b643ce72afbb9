#pragma once

#include <fcntl.h>

#include <functional>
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
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(ConstBytes bytes) const;
  void commit();

 private:
  std::string name_;  // For messages.
  std::string action_;
  Descriptor folder_;  // Closed if the output is written as it is.
  std::string leaf_;
  Descriptor fd_;
};

inline bool is_standard_output(std::string_view path) { return path.empty() || path == "-"; }

inline constexpr int folder_flags = O_PATH | O_DIRECTORY | O_CLOEXEC;

/// Opens a new file in `folder` that is to replace `leaf`, with that one's mode and owner. It has no name if `unnamed`
/// is set and the file system allows it, and otherwise the one that `take_name` gives.
Descriptor open_draft(int folder, const std::string& leaf, bool unnamed, const std::function<const char*()>& take_name,
                      const std::string& action);
/// Gives a name to a draft that has none. Returns what `linkat` does.
int link_draft(const Descriptor& draft, int folder, const char* name);
/// Throws an error that a network file system would report only when the file is closed.
void check_written(const Descriptor& file, const std::string& action);

}  // namespace longarm::cli
