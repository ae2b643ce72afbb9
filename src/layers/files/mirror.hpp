#pragma once

#include <filesystem>
#include <longarm/replicas.hpp>
#include <map>
#include <optional>

#include <longarm/files.hpp>
#include "base/descriptor.hpp"
#include "files/folder_tree.hpp"
#include "replica/replica_reader.hpp"

namespace longarm::files {

/// A folder on disk that gets the files of one version of a served folder.
///
/// Files are fetched into drafts, which outlast the process and are named for their contents. Only when all are whole,
/// checked and on the disk do they replace the folder's files. A marker is on the disk for as long as that takes.
class Mirror {
 public:
  enum class Mode : std::uint8_t {
    fetch_all,  ///< After an error, it removes what it has made.
    sync,       ///< Fetches what differs, and leaves its drafts for the next try.
    sync_and_delete,
  };

  struct Events {
    /// Called often, with a total of 0 until it is known. What it throws ends the update.
    std::function<void(std::uint64_t fetched, std::uint64_t total)> progress;
    std::function<void()> before_replacing = [] {};
  };

  Mirror(std::string root, Mode mode, Events events);

  /// The source's contents are a folder. It makes `root` if need be.
  SyncResult update(replica::ReplicaReader& source);

 private:
  struct File {
    std::filesystem::path path;
    const RegionInfo* region = nullptr;
    bool differs = false;
    std::filesystem::path draft{};
    std::uint64_t fetched = 0;  ///< Of the draft, before this update.
  };
  using Files = std::vector<File>;

  void lock_root(Duration timeout);
  [[nodiscard]] Files compare(const std::vector<RegionInfo>& regions, const std::vector<std::string>& paths);
  /// Whether a plain file is there, with no link on the way. Throws for an obstacle that must not be deleted.
  [[nodiscard]] bool has_plain_file(const std::filesystem::path& path) const;
  /// Files whose times haven't changed since the last update aren't read again.
  std::string digest_of(const std::filesystem::path& path);
  void find_drafts(Files& files) const;
  SyncResult fetch(replica::ReplicaReader& source, Files& files) const;
  /// Empties the drafts that were continued and then fail their digests. False if there are any.
  static bool check_continued(Files& files);
  /// Does all that can fail for lack of room or rights before any file is replaced.
  void prepare(const Files& files);
  /// Returns how many files it deleted.
  std::uint64_t replace_files(const Files& files, const std::vector<std::string>& paths);
  /// What else the folder has, each folder before its contents.
  [[nodiscard]] std::vector<std::filesystem::path> all_but(const std::vector<std::string>& paths) const;
  void place(const File& file);
  void match_executable(int file, const RegionInfo& region) const;
  [[nodiscard]] bool is_marked() const;

  std::filesystem::path root_;
  std::filesystem::path drafts_;
  Mode mode_;
  Events events_;
  std::optional<FolderTree> tree_;
  Descriptor lock_;
  std::map<std::string, std::string> digests_;  // By `file_version`.
  std::map<std::string, std::string> earlier_digests_;
};

}  // namespace longarm::files
