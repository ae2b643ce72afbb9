#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace longarm::detail {

/// A session, as the regions and folders that it has open know it.
struct Holder {
  std::uint64_t session_id = 0;
  std::string peer;
};

/// The sessions that have one region or folder open. A holder removes itself before it is destroyed. Thread-safe.
class Holders {
 public:
  /// Returns false once they are closed.
  [[nodiscard]] bool add(const Holder& holder) {
    return unless_closed([&] { holders_.insert(&holder); });
  }
  void remove(const Holder& holder) {
    const std::lock_guard lock(mutex_);
    holders_.erase(&holder);
  }

  /// Runs a quick step that `close` has to wait for. Returns whether it ran.
  template <class Step>
  bool unless_closed(Step step) {
    const std::lock_guard lock(mutex_);
    if (!closed_) step();
    return !closed_;
  }
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }

  [[nodiscard]] std::vector<Holder> list(std::size_t most = SIZE_MAX) const {
    std::vector<Holder> listed;
    const std::lock_guard lock(mutex_);
    for (auto at = holders_.begin(); at != holders_.end() && listed.size() < most; ++at) listed.push_back(**at);
    return listed;
  }

 private:
  mutable std::mutex mutex_;
  std::set<const Holder*> holders_;
  bool closed_ = false;
};

}  // namespace longarm::detail
