#pragma once

#include <filesystem>
#include <longarm/status.hpp>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace longarm::files {

/// The path of each region under `prefix`. Throws `access_denied` for one that would lead out of the folder `root`.
std::vector<std::string> paths_under(const std::string& prefix, const std::vector<RegionInfo>& regions,
                                     const std::string& root);

/// A folder, and the folders in it, which are made as they are needed. No symbolic link inside it is followed.
class FolderTree {
 public:
  explicit FolderTree(std::string root);

  /// The folder that holds one of `paths_under`. Valid until the next call.
  int parent_of(const std::filesystem::path& file);
  /// For messages.
  [[nodiscard]] std::string shown_name(const std::filesystem::path& file) const;
  /// Returns when the folders that this has made are on the disk.
  void flush_made() const;
  /// Removes the folders that this has made, unless someone has put a file in them.
  void remove_made();

 private:
  std::string root_;
  Descriptor root_descriptor_;
  std::vector<std::filesystem::path> made_;  // The outer ones first.
  std::filesystem::path parent_path_;
  Descriptor parent_;
};

}  // namespace longarm::files
