#pragma once

#include <algorithm>
#include <mutex>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "store/layout.hpp"

namespace longarm::store {

/// The entries that a client has seen lately, of all servers: each has its own fingerprints. Thread-safe.
/// They are guesses, which a get checks.
class KnownEntries {
 public:
  explicit KnownEntries(std::size_t keys) {
    if (keys > most_keys) fail(Errc::invalid_argument, "remembered_keys is {}, but the limit is {}", keys, most_keys);
    memory_ = Mapping::anonymous(keys == 0 ? 0 : (keys + ways) * sizeof(Line));
    lines_ = reinterpret_cast<Line*>(memory_.bytes().data());
    homes_ = keys;
  }

  /// Lets the look-ups of many keys wait for memory together.
  void expect(const Fingerprint& key) const { __builtin_prefetch(lines_for(key).data()); }

  std::optional<Located> find(const Fingerprint& key) {
    const std::lock_guard lock(mutex_);
    const Located* const known = search(key);
    return known != nullptr ? std::optional(*known) : std::nullopt;
  }
  void note(const Located& found) {
    if (homes_ == 0) return;
    const std::lock_guard lock(mutex_);
    if (Located* const known = search(found.entry.key)) return void(*known = found);
    const std::span<Line> lines = lines_for(found.entry.key);
    const auto unused = std::ranges::find_if(lines, [](const Line& line) { return line.known.entry.empty(); });
    (unused != lines.end() ? *unused : lines[++replaced_ % ways]).known = found;
  }
  void forget(const Fingerprint& key) {
    const std::lock_guard lock(mutex_);
    if (Located* const known = search(key)) *known = {};
  }

 private:
  static constexpr std::size_t ways = 8;
  static constexpr std::size_t most_keys = std::size_t{1} << 30U;

  struct alignas(64) Line {
    Located known;
  };

  /// A key is most often in the first.
  [[nodiscard]] std::span<Line> lines_for(const Fingerprint& key) const {
    return {lines_ + ((key.low & UINT32_MAX) * homes_ >> 32U), homes_ == 0 ? 0 : ways};
  }
  [[nodiscard]] Located* search(const Fingerprint& key) const {
    for (Line& line : lines_for(key)) {
      if (line.known.entry.key == key && !line.known.entry.empty()) return &line.known;
    }
    return nullptr;
  }

  std::mutex mutex_;
  Mapping memory_;
  Line* lines_ = nullptr;
  std::size_t homes_ = 0;
  std::size_t replaced_ = 0;
};

}  // namespace longarm::store
