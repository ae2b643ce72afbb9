#pragma once

#include <array>
#include <filesystem>
#include <longarm/bytes.hpp>
#include <string>
#include <vector>

#include "cli/folder_tree.hpp"

namespace longarm::cli {

/// Files under one folder that all appear at `commit`, or else leave the folder as it was.
///
/// Each is written as a draft beside its final place. A draft has no name, so that it vanishes however the process
/// ends, unless the file system or the limit on descriptors doesn't allow that.
class OutputFolder {
 public:
  /// `root` is made if need be. `paths` are from `paths_under`.
  OutputFolder(std::string root, const std::vector<std::string>& paths);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// Adds to one of `paths`. `last` completes it.
  void write(std::size_t index, ConstBytes bytes, bool last);
  /// Only once all are complete.
  void commit();

 private:
  struct File {
    std::filesystem::path path;
    Descriptor draft{};
    bool named = false;     ///< The draft has its hidden name.
    bool placed = false;    ///< It has its final name instead.
    std::string earlier{};  ///< The hidden name of the file that it replaces.
  };

  void place(std::size_t index);
  void refuse_folder_at(const File& file, int parent) const;
  void undo(std::size_t index);
  [[nodiscard]] std::string hidden_name(std::size_t index) const;

  FolderTree tree_;
  std::uint64_t id_;
  std::vector<File> files_;
  std::size_t most_unnamed_;
  bool committed_ = false;
};

/// While it lives, SIGINT, SIGTERM and SIGHUP are only noted. One that came ends the process when this is destroyed.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();

  /// Throws `cancelled` if one has come.
  static void check();

 private:
  std::array<void (*)(int), 3> earlier_{};
};

}  // namespace longarm::cli
