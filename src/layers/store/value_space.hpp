#pragma once

#include <functional>
#include <set>
#include <tuple>
#include <vector>

#include "store/layout.hpp"

namespace longarm::store {

/// Divides a store's capacity into blocks, and keeps those that hold values in their order of use.
/// It counts in units, and touches no value.
class ValueSpace {
 public:
  using Id = std::uint32_t;
  static constexpr Id none = 0;

  /// Neighbouring blocks, none of them reserved.
  struct Stretch {
    Id first = none;
    Id last = none;
    std::uint64_t stored = 0;
  };

  ValueSpace(std::uint64_t units, std::uint64_t most_stored);

  /// Takes the smallest free block that is large enough. `none` if there is no such block.
  Id reserve(std::uint64_t units);
  /// Makes a reserved block a stored one: the newest, or else next in age to `sibling`.
  void store(Id id, Slot slot, Id sibling = none);
  /// Makes each stored block in turn the newest.
  void touch(std::span<const Id> ids);
  /// Frees a reserved or stored block.
  void release(Id id);

  /// A stretch of at least `units` that has little stored in it. Nothing if reserved blocks are in the way.
  [[nodiscard]] std::optional<Stretch> find_stretch(std::uint64_t units) const;
  /// Reserves the start of a stretch. `vacate` is given each of its stored blocks, and may reserve and store others.
  Id reserve(const Stretch& stretch, std::uint64_t units, const std::function<void(Id)>& vacate);

  [[nodiscard]] Id oldest() const { return blocks_[none].newer; }
  [[nodiscard]] std::uint64_t free_units() const { return free_units_; }
  [[nodiscard]] std::uint64_t start(Id id) const { return blocks_[id].start; }
  [[nodiscard]] Slot slot(Id id) const { return blocks_[id].slot; }

 private:
  enum class State : std::uint8_t { reserved, free, stored };

  // Block `none` closes both rings. It counts as reserved, so nothing merges with it.
  struct Block {
    std::uint64_t start = 0;
    std::uint64_t units = 0;
    Id before = none;
    Id after = none;
    Id older = none;
    Id newer = none;
    Slot slot = 0;
    State state = State::reserved;
  };

  void make_reserved(Id id);
  /// Of two reserved blocks.
  void absorb_next(Id id);
  /// Frees what a reserved block has beyond `units`.
  void trim(Id id, std::uint64_t units);
  [[nodiscard]] std::optional<Stretch> stretch_around(Id id, std::uint64_t units, std::uint64_t& steps) const;

  std::vector<Block> blocks_;
  Id unused_ = none;                                             // A list, through `after`.
  std::set<std::tuple<std::uint64_t, std::uint64_t, Id>> free_;  // By size, and then by start.
  std::uint64_t free_units_ = 0;
};

}  // namespace longarm::store
