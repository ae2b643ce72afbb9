#pragma once

#include <filesystem>
#include <list>
#include <longarm/region.hpp>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/ticker.hpp"

namespace longarm::files {

/// Writes regions back to their files, on a thread of its own. A file is replaced in one step, by one that is whole and
/// on the disk. Thread-safe.
class SavedRegions {
 public:
  struct Wanted {
    std::string name;
    std::filesystem::path file;  ///< Absolute, and not a link.
    Duration every;
    Region region;
    std::shared_ptr<const Descriptor> claim;
  };
  struct Status {
    std::string name;
    std::uint64_t saves = 0;
    std::uint64_t failures = 0;
    /// When the file was last known to have all that had been written.
    std::chrono::system_clock::time_point current_at = std::chrono::system_clock::now();
  };
  /// A file's digest, and the `file_version` that it is of.
  struct OnDisk {
    std::string version;
    std::string digest;
  };

  /// Keeps other servers from saving to this file, for as long as it lives. Throws if one does.
  static std::shared_ptr<const Descriptor> claim(const std::filesystem::path& file);

  /// Saves these from now on. Those that it leaves out are saved one last time, and kept until that has worked.
  void keep(const std::vector<Wanted>& wanted);
  /// Saves those that have changed, now. Failures are logged; this returns how many there were.
  std::size_t save_all();
  [[nodiscard]] std::vector<Status> status() const;

 private:
  struct Kept {
    Wanted wanted;
    TimePoint due;
    Status status;
    OnDisk on_disk{};
    bool dropped = false;
    bool current = false;
  };

  /// Returns the time until the next is due.
  Duration save_one_due();
  bool save(Kept& kept);
  void forget_dropped();

  std::mutex saving_;                // Held through a save, and to change the list.
  mutable std::mutex status_mutex_;  // Held to change the list or a status.
  std::list<Kept> kept_;
  std::optional<Ticker> ticker_;
};

}  // namespace longarm::files
