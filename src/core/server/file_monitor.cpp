#include "server/file_monitor.hpp"

#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {

void FileMonitor::watch(const std::shared_ptr<RegionMemory>& memory) {
  if (memory->kind != RegionMemory::Kind::file) return;
  if (memory->file_has_changed()) {
    fail(Errc::stale, "file {} has changed since it was mapped; map it again", quote(memory->file_name));
  }
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  if (!ticker_) ticker_ = std::make_unique<Ticker>("longarm-files", Duration::max(), [this] { return check_files(); });
  if (watched_.empty()) ticker_->wake();
  watched_.insert(memory);
}

void FileMonitor::stop() {
  std::unique_ptr<Ticker> stopping;  // Its thread is joined after the lock is released.
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  stopping.swap(ticker_);
}

Duration FileMonitor::check_files() {
  const Reclaimer::Scope runs_no_program_code;
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<RegionMemory>> watched(watched_.begin(), watched_.end());
  lock.unlock();
  std::vector<std::weak_ptr<RegionMemory>> ended;
  for (const auto& each : watched) {
    const std::shared_ptr<RegionMemory> memory = each.lock();
    if (memory && !memory->file_has_changed()) continue;
    if (memory) on_changed_(*memory);
    ended.push_back(each);
  }
  lock.lock();
  for (const auto& each : ended) watched_.erase(each);
  // With many files the period grows, so that looking takes under a hundredth of a core.
  return watched_.empty() ? Duration::max() : std::max<Duration>(100ms, Duration(watched_.size() / 5));
}

}  // namespace longarm::detail
