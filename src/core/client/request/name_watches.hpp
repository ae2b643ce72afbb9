#pragma once

#include <cstdint>
#include <set>
#include <utility>

namespace longarm::detail {

/// Those who wait, on one connection, for the server's notice that a name has changed.
class NameWatches {
 public:
  class Watcher {
   public:
    /// It no longer watches. `changed` is false if the connection can't take notices, so that it has to poll.
    virtual void on_watch_ended(bool changed) = 0;

   protected:
    ~Watcher() = default;
  };

  [[nodiscard]] bool empty() const { return watchers_.empty(); }
  void add(std::uint64_t hash, Watcher& watcher) { watchers_.emplace(hash, &watcher); }
  void remove(std::uint64_t hash, Watcher& watcher) { watchers_.erase({hash, &watcher}); }

  void changed(std::uint64_t hash) {
    while (true) {
      const auto found = watchers_.lower_bound({hash, nullptr});
      if (found == watchers_.end() || found->first != hash) return;
      watchers_.extract(found).value().second->on_watch_ended(true);
    }
  }
  void give_up_all() {
    for (const auto& [hash, watcher] : std::exchange(watchers_, {})) watcher->on_watch_ended(false);
  }

 private:
  std::set<std::pair<std::uint64_t, Watcher*>> watchers_;
};

}  // namespace longarm::detail
