#pragma once

#include <deque>

#include "base/digest.hpp"
#include "files/input_file.hpp"
#include "files/loaded_sources.hpp"

namespace longarm::files {

/// Gives mapped files their digests a little at a time, so that neither the start nor a reload waits for the disk.
class MappedDigests {
 public:
  explicit MappedDigests(const LoadedSources& sources);

  [[nodiscard]] bool done() const { return waiting_.empty(); }
  /// Returns a source's name after its last file. One that has changed since it was mapped gets no digest.
  std::optional<std::string> advance();

 private:
  struct File {
    std::string source;
    LoadedSources::Loaded loaded;
  };

  /// True at the file's end.
  bool hash_more(const LoadedSources::Loaded& loaded);

  std::deque<File> waiting_;
  std::optional<InputFile> input_;
  Digest digest_;
};

}  // namespace longarm::files
