#pragma once

#include "files/survey.hpp"

namespace longarm::files {

/// The regions that a server's sources have given. Copies share them, so a change can be prepared on a copy.
class LoadedSources {
 public:
  /// A region, and the entry that it was made from, without `make`.
  struct Loaded : Entry {
    Region region;
    bool saved = false;  ///< Now or earlier, so that its memory is newer than its file.
  };
  /// By the region's name.
  using Regions = std::map<std::string, Loaded>;

  /// Finds the mistakes that can be found without loading anything. Returns each region's source, but for copies.
  static std::map<std::string, std::string> check(const SourcesConfig& config);

  /// Drops the sources that `config` lacks, and loads those that are new or edited. Returns those to `refresh` once
  /// it is published: the others, and those whose files a last save may replace. `server_id` is empty until the server
  /// runs. If it throws, this object is of no more use.
  std::vector<std::string> configure(const SourcesConfig& config, std::optional<std::uint64_t> server_id);
  /// One source's regions, with those that have changed loaded again.
  [[nodiscard]] Regions load_changes(const std::string& source, std::uint64_t server_id) const;
  /// Returns what the source had.
  Regions replace(const std::string& source, Regions regions) {
    return std::exchange(loaded_.at(source), std::move(regions));
  }

  [[nodiscard]] const SourcesConfig& config() const { return config_; }
  /// By source.
  [[nodiscard]] const std::map<std::string, Regions>& all() const { return loaded_; }
  /// Empty if there is no such source.
  [[nodiscard]] const Regions& of(const std::string& source) const;
  /// The region of this name, from whatever source. Null if there is none.
  [[nodiscard]] const Loaded* find(const std::string& name) const;
  /// The source whose region is or was saved to this file. Null if there is none.
  [[nodiscard]] const std::string* saver_of(const std::string& file) const;

 private:
  [[nodiscard]] Entries survey(const RegionSource& source, std::optional<std::uint64_t> server_id) const;
  /// A save changes the file, and the file is older than the memory. So such a region is never loaded again.
  void keep_saved(const RegionSource& source, Entries& entries) const;
  void check_memory(const std::map<std::string, Entries>& surveyed) const;
  /// Makes the regions that `regions` lacks or has another version of, and drops those that `entries` lacks.
  static void make_changed(const RegionSource& source, const Entries& entries, Regions& regions);
  /// For a folder, repeats that until no file has changed meanwhile.
  [[nodiscard]] Regions make_consistent(const RegionSource& source, Entries entries) const;
  /// Throws if another source gives one of these names.
  void check_names(const std::string& source, const Regions& regions) const;

  SourcesConfig config_;
  std::map<std::string, std::size_t> source_numbers_;  // In `config_.sources`.
  std::map<std::string, Regions> loaded_;
  std::map<std::filesystem::path, std::string> saved_by_file_;  // The sources of `loaded_` that are or were saved.
};

}  // namespace longarm::files
