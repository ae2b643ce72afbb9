#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string_view>
#include <vector>

namespace longarm::detail {

/// Which sessions wait for which names to change. Names appear as their `wire::name_hash`. Thread-safe.
class Watches {
 public:
  /// One session's watches, and those that have fired and not been taken yet.
  class Watcher {
   public:
    static constexpr std::size_t most = 4096;  ///< Of both kinds together.

    /// `on_fired` is called when the first of them fires, on the publishing thread and under a lock.
    Watcher(Watches& watches, std::function<void()> on_fired) : watches_(watches), on_fired_(std::move(on_fired)) {}
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;
    ~Watcher();

    /// Does nothing at the limit.
    void watch(std::uint64_t hash);
    /// Whether `take_fired` will give this hash, now or after the name's next change.
    [[nodiscard]] bool covers(std::uint64_t hash) const;
    std::vector<std::uint64_t> take_fired(std::size_t most_taken);

   private:
    friend class Watches;

    Watches& watches_;
    std::function<void()> on_fired_;
    std::set<std::uint64_t> watched_;
    std::set<std::uint64_t> fired_;
  };

  static std::uint64_t hash_of_folder(std::string_view name);

  /// Fires the watches on a name, which ends them. A folder's name has its final slash.
  void fire(std::string_view name);

 private:
  std::mutex mutex_;  // Guards the watchers' sets too.
  std::set<std::pair<std::uint64_t, Watcher*>> watchers_;
};

}  // namespace longarm::detail
