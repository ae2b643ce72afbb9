#include "weights/read_batcher.hpp"

#include <longarm/gpu.hpp>

#include "base/invariant.hpp"

namespace longarm::weights {
namespace {

constexpr std::uint64_t scratch_size = 8_MiB;
constexpr std::uint64_t scratch_part_size = 1_MiB;
/// A run of this size is worth a read of its own.
constexpr std::uint64_t long_run = 8_KiB;
/// Bounds the memory that describes the reads in flight.
constexpr std::size_t max_extents = 65'536;

}  // namespace

ReadBatcher::ReadBatcher(Transport transport, Read read)
    : read_cost_(transport == Transport::local ? 64 : 512), read_(std::move(read)) {}

void ReadBatcher::add(std::size_t file, const Block& block, std::byte* target) {
  const bool on_gpu = is_on_gpu(target);
  if (block.axes.empty() || (block.fills_target() && (on_gpu || covering_read(block).run == block.run))) {
    add_extent(file, block, target + block.to);
  } else if (on_gpu || block.run >= long_run) {
    block.split(block.run, [&](const Block& run) { add_extent(file, run, target + run.to); });
  } else {
    add_through_scratch(file, block, target);
  }
  if (extents_.size() >= max_extents) finish();
}

void ReadBatcher::finish() {
  if (!extents_.empty()) read_(extents_);
  for (const Scatter& scatter : scatters_) scatter.block.copy(scratch_.get(), scatter.target);
  extents_.clear();
  scatters_.clear();
  scratch_used_ = 0;
}

Block ReadBatcher::covering_read(const Block& block) const {
  Block read = block;
  for (; !read.axes.empty(); read.axes.pop_back()) {
    const Axis& inner = read.axes.back();
    LONGARM_INVARIANT(inner.from_stride >= read.run);
    const std::uint64_t gap = inner.from_stride - read.run;
    if (gap > 0 && (gap > read_cost_ || block.run > read_cost_)) break;
    read.run += (inner.count - 1) * inner.from_stride;
  }
  return read;
}

void ReadBatcher::add_through_scratch(std::size_t file, const Block& block, std::byte* target) {
  const Block read = covering_read(block);
  if (read.size() > scratch_part_size) {
    block.split(block.size() / 2, [&](const Block& part) { add_through_scratch(file, part, target); });
    return;
  }
  if (!scratch_) scratch_.reset(new std::byte[scratch_size]);
  if (scratch_used_ + read.size() > scratch_size) finish();
  add_extent(file, read, scratch_.get() + scratch_used_);

  Block& scatter = scatters_.emplace_back(Scatter{block, target}).block;
  scatter.from = scratch_used_;
  std::uint64_t packed = read.run;
  for (std::size_t d = read.axes.size(); d-- > 0; packed *= read.axes[d].count) scatter.axes[d].from_stride = packed;
  scratch_used_ += read.size();
}

void ReadBatcher::add_extent(std::size_t file, const Block& block, std::byte* into) {
  ReplicaExtent& extent = extents_.emplace_back();
  extent.region = file;
  extent.offset = block.from;
  extent.bytes = {into, block.size()};
  for (const Axis& axis : block.axes) extent.dimensions.push_back({axis.count, axis.from_stride});
}

}  // namespace longarm::weights
