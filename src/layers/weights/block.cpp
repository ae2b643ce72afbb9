#include "weights/block.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace longarm::weights {
namespace {

/// `Size` is a constant for the sizes of elements, so that each is copied by one instruction.
template <class Size>
void copy_runs(const std::byte* from, std::byte* to, Axis axis, Size run) {
  for (std::uint64_t i = 0; i < axis.count; ++i) std::memcpy(to + i * axis.to_stride, from + i * axis.from_stride, run);
}

void copy_grid(const std::byte* from, std::byte* to, std::span<const Axis> axes, std::uint64_t run) {
  const Axis& axis = axes.front();
  if (axes.size() > 1) {
    for (std::uint64_t i = 0; i < axis.count; ++i) {
      copy_grid(from + i * axis.from_stride, to + i * axis.to_stride, axes.subspan(1), run);
    }
    return;
  }
  switch (run) {
    case 1:
      return copy_runs(from, to, axis, std::integral_constant<std::size_t, 1>());
    case 2:
      return copy_runs(from, to, axis, std::integral_constant<std::size_t, 2>());
    case 4:
      return copy_runs(from, to, axis, std::integral_constant<std::size_t, 4>());
    case 8:
      return copy_runs(from, to, axis, std::integral_constant<std::size_t, 8>());
    default:
      return copy_runs(from, to, axis, run);
  }
}

}  // namespace

std::uint64_t Block::size() const {
  std::uint64_t size = run;
  for (const Axis& axis : axes) size *= axis.count;
  return size;
}

bool Block::fills_target() const {
  std::uint64_t filled = run;
  for (auto axis = axes.rbegin(); axis != axes.rend(); filled *= axis->count, ++axis) {
    if (axis->to_stride != filled) return false;
  }
  return true;
}

void Block::simplify() {
  std::size_t kept = 0;
  for (const Axis axis : axes) {
    if (axis.count == 1) continue;
    Axis* const outer = kept == 0 ? nullptr : &axes[kept - 1];
    if (outer != nullptr && outer->from_stride == axis.count * axis.from_stride &&
        outer->to_stride == axis.count * axis.to_stride) {
      *outer = {outer->count * axis.count, axis.from_stride, axis.to_stride};
    } else {
      axes[kept++] = axis;
    }
  }
  if (kept > 0 && axes[kept - 1].from_stride == run && axes[kept - 1].to_stride == run) run *= axes[--kept].count;
  axes.resize(kept);
}

void Block::copy(const std::byte* source, std::byte* target) const {
  if (axes.empty()) {
    std::memcpy(target + to, source + from, run);
  } else {
    copy_grid(source + from, target + to, axes, run);
  }
}

void Block::split(std::uint64_t limit, const std::function<void(const Block&)>& visit) const {
  if (axes.empty() || size() <= limit) return visit(*this);
  const Axis outer = axes.front();
  const std::uint64_t steps = std::max<std::uint64_t>(limit / (size() / outer.count), 1);
  Block part;
  for (std::uint64_t done = 0; done < outer.count; done += steps) {
    part = *this;
    part.from += done * outer.from_stride;
    part.to += done * outer.to_stride;
    part.axes.front().count = std::min(steps, outer.count - done);
    if (part.axes.front().count == 1) part.axes.erase(part.axes.begin());
    part.split(limit, visit);
  }
}

}  // namespace longarm::weights
