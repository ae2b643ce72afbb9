#pragma once

#include <functional>
#include <mutex>
#include <set>

#include "base/ticker.hpp"
#include "memory/region_memory.hpp"

namespace longarm::detail {

/// Notices when the file of a mapped region changes. A card reads such memory with no check, so it must be revoked.
/// It polls, because inotify sees neither other hosts' writes nor those through a mapping. Thread-safe.
class FileMonitor {
 public:
  /// `on_changed` is called on the monitor's thread, which starts with the first file.
  explicit FileMonitor(std::function<void(const RegionMemory&)> on_changed) : on_changed_(std::move(on_changed)) {}
  FileMonitor(const FileMonitor&) = delete;
  FileMonitor& operator=(const FileMonitor&) = delete;
  ~FileMonitor() { stop(); }

  /// Ignores memory of other kinds. Throws `stale` if the file has changed already.
  void watch(const std::shared_ptr<RegionMemory>& memory);
  void stop();

 private:
  Duration check_files();

  std::function<void(const RegionMemory&)> on_changed_;
  std::mutex mutex_;
  std::set<std::weak_ptr<RegionMemory>, std::owner_less<>> watched_;
  bool stopped_ = false;
  std::unique_ptr<Ticker> ticker_;
};

}  // namespace longarm::detail
