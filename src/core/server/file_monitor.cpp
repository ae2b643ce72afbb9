#include "server/file_monitor.hpp"

#include <vector>

#include "base/error.hpp"
#include "base/helper_threads.hpp"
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
  if (!thread_.joinable()) thread_ = start_thread("longarm-files", [this] { run(); });
  watched_.insert(memory);
  wake_.notify_one();
}

void FileMonitor::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  wake_.notify_one();
  std::thread thread = std::move(thread_);
  lock.unlock();
  if (thread.joinable()) thread.join();
}

void FileMonitor::run() {
  const Reclaimer::Scope runs_no_program_code;
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return stopped_ || !watched_.empty(); });
    // With many files the period grows, so that looking takes under a hundredth of a core.
    const auto period = std::max<std::chrono::microseconds>(100ms, 200us * static_cast<int>(watched_.size()));
    if (wake_.wait_for(lock, period, [&] { return stopped_; })) return;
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
  }
}

}  // namespace longarm::detail
