#pragma once

#include <longarm/bytes.hpp>
#include <string>

#include <optional>
#include "base/descriptor.hpp"
#include "files/draft_file.hpp"

namespace longarm::cli {

/// A file that appears whole, at `commit`, or not at all. One at a time in a process.
/// Standard output, a device or a FIFO is written as it is.
class OutputFile {
 public:
  /// An empty path, or "-", is standard output. A symbolic link is followed.
  explicit OutputFile(const std::string& path, bool executable = false);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(ConstBytes bytes);
  void commit();

 private:
  std::string name_;  // For messages.
  Descriptor as_it_is_;
  std::optional<files::DraftFile> draft_;
};

inline bool is_standard_output(std::string_view path) { return path.empty() || path == "-"; }

}  // namespace longarm::cli
