#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace longarm::detail {

/// A session, as the regions and folders that it has open know it.
struct Holder {
  std::uint64_t session_id = 0;
  std::string peer;
  std::string token;
};

/// The sessions that have one region or folder open. A holder removes itself before it is destroyed. Thread-safe.
class Holders {
 public:
  /// Returns false once they are closed.
  /// `name` is one by which it has opened the region or folder. A holder's latest few are remembered.
  [[nodiscard]] bool add(const Holder& holder, std::string_view name) {
    constexpr std::size_t most_names = 16;
    return unless_closed([&] {
      std::vector<Names::iterator>& own = holders_[&holder];
      if (std::ranges::any_of(own, [&](Names::iterator known) { return known->first.second == name; })) return;
      ++own.emplace_back(names_.try_emplace({holder.token, std::string(name)}).first)->second;
      if (own.size() <= most_names) return;
      forget(own.front());
      own.erase(own.begin());
    });
  }
  void remove(const Holder& holder) {
    const std::lock_guard lock(mutex_);
    if (const auto entry = holders_.extract(&holder)) {
      for (const Names::iterator name : entry.mapped()) forget(name);
    }
  }
  /// The names by which the sessions of a token, or of any, hold it.
  [[nodiscard]] std::vector<std::string> names(const std::string* token = nullptr) const {
    std::vector<std::string> found;
    const std::lock_guard lock(mutex_);
    for (const auto& [key, count] : names_) {
      if (token == nullptr || key.first == *token) found.push_back(key.second);
    }
    return found;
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
    for (auto at = holders_.begin(); at != holders_.end() && listed.size() < most; ++at) listed.push_back(*at->first);
    return listed;
  }

 private:
  using Names = std::map<std::pair<std::string, std::string>, std::size_t>;  // How many, by token and name.

  void forget(Names::iterator name) {
    if (--name->second == 0) names_.erase(name);
  }

  mutable std::mutex mutex_;
  Names names_;
  std::map<const Holder*, std::vector<Names::iterator>> holders_;
  bool closed_ = false;
};

}  // namespace longarm::detail
