#include "weights/read_batcher.hpp"

#include <longarm/gpu.hpp>

#include <utility>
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

std::vector<ReplicaExtent> ReadBatcher::next_batch() {
  while (!waiting_.empty() && extents_.size() < max_extents) {
    Copy copy = std::move(waiting_.front());
    waiting_.pop_front();
    const Block& block = copy.block;
    const bool on_gpu = is_on_gpu(copy.target);
    if (block.axes.empty() || (block.fills_target() && (on_gpu || covering_read(block).run == block.run))) {
      add_extent(copy.file, block, copy.target + block.to);
    } else if (on_gpu || block.run >= long_run) {
      block.split(block.run, [&](const Block& run) { add_extent(copy.file, run, copy.target + run.to); });
    } else if (!add_through_scratch(std::move(copy))) {
      break;
    }
  }
  return std::exchange(extents_, {});
}

void ReadBatcher::finish_batch() {
  for (const Scatter& scatter : scatters_) scatter.block.copy(scratch_.get(), scatter.target);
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

bool ReadBatcher::add_through_scratch(Copy copy) {
  const Block read = covering_read(copy.block);
  if (read.size() > scratch_part_size) {
    copy.block.split(copy.block.size() / 2, [&](const Block& part) {
      waiting_.push_front({copy.file, part, copy.target});
    });
    return true;
  }
  if (scratch_used_ + read.size() > scratch_size) {
    waiting_.push_front(std::move(copy));
    return false;
  }
  if (!scratch_) scratch_.reset(new std::byte[scratch_size]);
  add_extent(copy.file, read, scratch_.get() + scratch_used_);
  Block& scatter = scatters_.emplace_back(Scatter{std::move(copy.block), copy.target}).block;
  scatter.from = scratch_used_;
  std::uint64_t packed = read.run;
  for (std::size_t d = read.axes.size(); d-- > 0; packed *= read.axes[d].count) scatter.axes[d].from_stride = packed;
  scratch_used_ += read.size();
  return true;
}

void ReadBatcher::add_extent(std::size_t file, const Block& block, std::byte* into) {
  ReplicaExtent& extent = extents_.emplace_back();
  extent.region = file;
  extent.offset = block.from;
  extent.bytes = {into, block.size()};
  for (const Axis& axis : block.axes) extent.dimensions.push_back({axis.count, axis.from_stride});
}

}  // namespace longarm::weights
