#pragma once

#include <condition_variable>
#include <list>
#include <longarm/bucket.hpp>
#include <longarm/server.hpp>
#include <set>

#include "buckets/storage.hpp"

namespace longarm::buckets {

/// What a bucket holds. It keeps the storage and the server's names in step. Thread-safe.
/// Names are within the bucket, and a tree's files are as for `Storage::prepare`.
class Index {
 public:
  /// Publishes what the storage has.
  Index(std::string bucket, ServerNames server, Storage& storage, std::shared_ptr<Ledger> ledger);

  [[nodiscard]] std::optional<File> find(std::string_view name) const;
  /// The file or the folder of this name. Empty if there is neither.
  [[nodiscard]] Files tree_at(const std::string& name) const;
  /// Throws `invalid_argument` if that would make one name both a file and a folder.
  void check_place(const std::string& name, bool is_folder) const;
  /// Puts `tree` in place of the file, or of the folder, in one step. Returns how many files were there. With
  /// `only_if_new`, any such files stay instead.
  std::uint64_t replace(const std::string& name, bool is_folder, const Files& tree, bool only_if_new = false);

 private:
  using Range = std::pair<Files::const_iterator, Files::const_iterator>;

  /// A change's place among those that are under way. It is made after every earlier one to the same files.
  class Turn;

  /// Those of the tree, and those above it. Throws `too_large`.
  [[nodiscard]] std::set<std::string> folders_of(const std::string& name, const Files& tree) const;
  void check_folder_count(std::size_t count) const;

  // Under either lock.
  [[nodiscard]] Range range_of(const std::string& name, bool is_folder) const;
  void check_place_locked(const std::string& name, bool is_folder) const;

  void publish(const std::string& name, bool is_folder, const Files& tree) const;
  void record(Range old, const std::string& name, const Files& tree, std::vector<File>& displaced);

  std::string bucket_;
  ServerNames server_;
  Storage& storage_;
  std::shared_ptr<Ledger> ledger_;
  std::mutex changing_;       // Held while the disk is waited for.
  mutable std::mutex mutex_;  // Held briefly. Changing `files_` takes both.
  std::list<const std::string*> turns_;
  std::condition_variable turn_ended_;
  Files files_;
  std::map<std::string, std::size_t, std::less<>> folders_;  // How many files each has, at any depth.
  // Each takes a block of the disk that the capacity doesn't count.
  const std::uint64_t most_folders_ =
      std::clamp<std::uint64_t>(ledger_->status().capacity / 4_KiB, 256, max_bucket_files);
  std::uint64_t used_ = 0;
};

/// Throws `invalid_argument` if one of these names is also the folder of another.
void check_is_tree(const Files& files);

}  // namespace longarm::buckets
