#pragma once

#include <longarm/replicas.hpp>
#include <map>

#include "cli/download.hpp"
#include "cli/reports.hpp"

namespace longarm::cli {

/// A folder on disk that `sync` keeps equal to a served one.
///
/// What differs is fetched into drafts, which outlast the process and are named for their contents. Only when all are
/// whole and checked do they replace the folder's files.
class Mirror {
 public:
  Mirror(std::string root, bool delete_others);

  /// `prefix` is the served folder's name, with its slash. It makes `root` if need be, and throws if another process
  /// mirrors into that.
  SyncReport update(const Client& client, const Replicas& source, const std::string& prefix, bool spread);

 private:
  struct File {
    std::filesystem::path path;
    const RegionInfo* region = nullptr;
    bool differs = false;
    std::filesystem::path draft{};
    std::uint64_t fetched = 0;  ///< Of the draft, before this update.
  };
  using Files = std::vector<File>;

  void lock_root();
  [[nodiscard]] Files compare(const std::vector<RegionInfo>& regions, const std::string& prefix);
  /// Whether a plain file is there, with no link on the way. Throws for an obstacle that must not be deleted.
  [[nodiscard]] bool has_plain_file(const std::filesystem::path& path) const;
  /// Files whose times haven't changed since the last update aren't read again.
  std::string digest_of(const std::filesystem::path& path);
  void find_drafts(Files& files) const;
  /// Empties the drafts that were continued and then fail their digests. False if there are any.
  static bool check_continued(Files& files);
  /// Returns how many files it deleted.
  [[nodiscard]] std::uint64_t delete_all_but(const Files& files) const;
  void place(const Files& files) const;

  std::filesystem::path root_;
  std::filesystem::path drafts_;
  bool delete_others_;
  Descriptor lock_;
  std::map<std::string, std::string> digests_;  // By `file_version`.
  std::map<std::string, std::string> earlier_digests_;
};

}  // namespace longarm::cli
