#include "replica/piece_cutter.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"

namespace longarm::replica {

Operation<void> Piece::read_from(const RemoteRegion& source, Duration timeout) const {
  if (!dimensions.empty()) return source.async_read_strided(runs[0].offset, dimensions, runs[0].bytes, {timeout});
  if (runs.size() == 1) return source.async_read(runs[0].offset, runs[0].bytes, {timeout});
  return source.async_read_many(runs, {timeout});
}

void check_extent(const ReplicaExtent& extent, const RegionInfo& region) {
  std::uint64_t runs = 1;
  std::uint64_t reach = 0;  // From the start of the first run to that of the last.
  bool overflow = false;
  for (const auto& [count, stride] : extent.dimensions) {
    std::uint64_t span = 0;
    if (__builtin_mul_overflow(runs, count, &runs)) fail(Errc::invalid_argument, "a strided read has too many runs");
    overflow |=
        count > 0 && (__builtin_mul_overflow(count - 1, stride, &span) || __builtin_add_overflow(reach, span, &reach));
  }
  const std::size_t size = extent.bytes.size();
  if (runs == 0 ? size != 0 : size % runs != 0) {
    fail(Errc::invalid_argument, "a strided read has {} runs, which don't divide its {} bytes evenly", runs, size);
  }
  if (size == 0 && !extent.dimensions.empty()) return;
  if (overflow || __builtin_add_overflow(reach, size / runs, &reach)) {
    fail(Errc::out_of_range, "a strided read's counts and strides reach past any region");
  }
  if (extent.offset > region.size || reach > region.size - extent.offset) {
    fail(Errc::out_of_range, "{} bytes at offset {} go past the end of region {}, which has {} bytes", reach,
         extent.offset, quote(region.name), region.size);
  }
}

PieceCutter::PieceCutter(std::vector<ReplicaExtent> extents) : extents_(std::move(extents)) {
  std::erase_if(extents_, [](const ReplicaExtent& extent) { return extent.bytes.empty(); });
}

Piece PieceCutter::cut(std::size_t limit) {
  constexpr std::size_t most_runs = 1024;
  LONGARM_INVARIANT(!empty() && limit > 0);
  Piece piece{.region = region()};
  if (!extents_[next_].dimensions.empty()) {
    cut_strided(piece, limit);
    return piece;
  }
  do {
    const ReplicaExtent& extent = extents_[next_];
    add_run(piece, extent.offset + position_, std::min(extent.bytes.size() - position_, limit - piece.size));
  } while (!empty() && region() == piece.region && extents_[next_].dimensions.empty() && piece.size < limit &&
           piece.runs.size() < most_runs);
  return piece;
}

// The piece is some whole steps of the outermost dimension whose steps fit, or else a part of one run.
void PieceCutter::cut_strided(Piece& piece, std::size_t limit) {
  const ReplicaExtent& extent = extents_[next_];
  std::uint64_t offset = extent.offset;
  std::size_t step_size = extent.bytes.size();
  std::size_t within_step = position_;
  for (auto dimension = extent.dimensions.begin(); dimension != extent.dimensions.end(); ++dimension) {
    step_size /= dimension->count;
    const std::uint64_t steps_before = within_step / step_size;
    within_step %= step_size;
    offset += steps_before * dimension->stride;
    if (within_step != 0 || step_size > limit) continue;
    piece.dimensions.assign(dimension, extent.dimensions.end());
    piece.dimensions[0].count = std::min<std::uint64_t>(dimension->count - steps_before, limit / step_size);
    return add_run(piece, offset, piece.dimensions[0].count * step_size);
  }
  add_run(piece, offset + within_step, std::min(step_size - within_step, limit));
}

void PieceCutter::add_run(Piece& piece, std::uint64_t offset, std::size_t size) {
  const Bytes whole = extents_[next_].bytes;
  piece.runs.push_back({offset, whole.subspan(position_, size)});
  piece.size += size;
  position_ += size;
  if (position_ < whole.size()) return;
  position_ = 0;
  ++next_;
}

}  // namespace longarm::replica
