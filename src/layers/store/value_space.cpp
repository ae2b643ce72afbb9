#include "store/value_space.hpp"

#include <utility>

#include "base/invariant.hpp"

namespace longarm::store {

ValueSpace::ValueSpace(std::uint64_t units, std::uint64_t most_stored)
    : blocks_{{.before = 1, .after = 1}, {.units = units}} {
  // Untouched pages cost nothing, while growing would hold up a server's thread. Each block may have a hole beside it.
  constexpr std::uint64_t likely_reserved = 4096;
  blocks_.reserve(2 * (std::min(units, most_stored) + likely_reserved));
  release(1);
}

ValueSpace::Id ValueSpace::reserve(std::uint64_t units) {
  const auto fit = free_.lower_bound({units, 0, none});
  if (fit == free_.end()) return none;
  const Id id = std::get<Id>(*fit);
  make_reserved(id);
  trim(id, units);
  return id;
}

void ValueSpace::store(Id id, Slot slot, Id sibling) {
  Block& block = blocks_[id];
  LONGARM_INVARIANT(id != none && block.state == State::reserved);
  block.state = State::stored;
  block.slot = slot;
  block.newer = sibling;
  block.older = std::exchange(blocks_[sibling].older, id);
  blocks_[block.older].newer = id;
}

void ValueSpace::touch(std::span<const Id> ids) {
  for (const Id id : ids) {  // So that they wait for memory together.
    __builtin_prefetch(&blocks_[blocks_[id].older]);
    __builtin_prefetch(&blocks_[blocks_[id].newer]);
  }
  for (const Id id : ids) {
    make_reserved(id);
    store(id, slot(id));
  }
}

void ValueSpace::release(Id id) {
  make_reserved(id);
  if (const Id after = blocks_[id].after; blocks_[after].state == State::free) {
    make_reserved(after);
    absorb_next(id);
  }
  if (const Id before = blocks_[id].before; blocks_[before].state == State::free) {
    make_reserved(before);
    absorb_next(before);
    id = before;
  }
  Block& block = blocks_[id];
  block.state = State::free;
  free_.emplace(block.units, block.start, id);
  free_units_ += block.units;
}

void ValueSpace::make_reserved(Id id) {
  Block& block = blocks_[id];
  if (block.state == State::free) {
    free_.erase({block.units, block.start, id});
    free_units_ -= block.units;
  } else if (block.state == State::stored) {
    blocks_[block.older].newer = block.newer;
    blocks_[block.newer].older = block.older;
  }
  block.state = State::reserved;
}

void ValueSpace::absorb_next(Id id) {
  Block& block = blocks_[id];
  const Id gone = block.after;
  LONGARM_INVARIANT(gone != none && blocks_[gone].start == block.start + block.units);
  block.units += blocks_[gone].units;
  block.after = std::exchange(blocks_[gone].after, unused_);
  blocks_[block.after].before = id;
  unused_ = gone;
}

void ValueSpace::trim(Id id, std::uint64_t units) {
  if (blocks_[id].units == units) return;
  if (unused_ == none) {
    blocks_.emplace_back();
    unused_ = static_cast<Id>(blocks_.size() - 1);
  }
  Block& block = blocks_[id];
  const Id rest = std::exchange(unused_, blocks_[unused_].after);
  blocks_[rest] = {.start = block.start + units, .units = block.units - units, .before = id, .after = block.after};
  blocks_[block.after].before = rest;
  block.after = rest;
  block.units = units;
  release(rest);
}

std::optional<ValueSpace::Stretch> ValueSpace::find_stretch(std::uint64_t units) const {
  constexpr int candidates_of_each_kind = 16;
  constexpr std::uint64_t enough_steps = 4096;
  std::optional<Stretch> best;
  std::uint64_t steps = 0;
  const auto consider = [&](Id id) {
    if (best && steps > enough_steps) return;
    const std::optional<Stretch> stretch = stretch_around(id, units, steps);
    if (stretch && (!best || stretch->stored < best->stored)) best = stretch;
  };
  auto largest = free_.rbegin();
  for (int i = 0; i < candidates_of_each_kind && largest != free_.rend(); ++i) consider(std::get<Id>(*largest++));
  Id old = oldest();
  for (int i = 0; i < candidates_of_each_kind && old != none; ++i) consider(std::exchange(old, blocks_[old].newer));
  return best;
}

std::optional<ValueSpace::Stretch> ValueSpace::stretch_around(Id id, std::uint64_t units, std::uint64_t& steps) const {
  const auto cost = [this](Id neighbour) {
    const Block& block = blocks_[neighbour];
    return block.state == State::reserved ? UINT64_MAX : block.state == State::free ? 0 : block.units;
  };
  Stretch stretch{id, id, cost(id)};
  for (std::uint64_t length = blocks_[id].units; length < units; ++steps) {
    const Id before = blocks_[stretch.first].before;
    const Id after = blocks_[stretch.last].after;
    const Id taken = cost(before) < cost(after) ? stretch.first = before : stretch.last = after;
    if (blocks_[taken].state == State::reserved) return std::nullopt;
    length += blocks_[taken].units;
    stretch.stored += cost(taken);
  }
  return stretch;
}

ValueSpace::Id ValueSpace::reserve(const Stretch& stretch, std::uint64_t units, const std::function<void(Id)>& vacate) {
  const auto for_each_in = [&](State state, const auto& visit) {
    for (Id id = stretch.first;; id = blocks_[id].after) {
      if (blocks_[id].state == state) visit(id);
      if (id == stretch.last) return;
    }
  };
  // First, so that no value moves to a place inside the stretch.
  for_each_in(State::free, [&](Id id) { make_reserved(id); });
  for_each_in(State::stored, [&](Id id) {
    vacate(id);
    make_reserved(id);
  });
  const std::uint64_t end = blocks_[stretch.last].start + blocks_[stretch.last].units;
  while (blocks_[stretch.first].start + blocks_[stretch.first].units < end) absorb_next(stretch.first);
  trim(stretch.first, units);
  return stretch.first;
}

}  // namespace longarm::store
