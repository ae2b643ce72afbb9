#include "memory/staging.hpp"

#include "base/log.hpp"
#include "memory/pin.hpp"

namespace longarm::detail {

StagingBlock* StagingPool::take() {
  if (free_.empty() && blocks_.size() < shape_.most_blocks) {
    try {
      grow();
    } catch (const Error& error) {
      if (blocks_.empty()) throw;
      log(LogLevel::info, "transfers of plain memory will be slower: {}", error.what());
      shape_.most_blocks = blocks_.size();
    }
  }
  if (free_.empty()) return nullptr;
  ++blocks_taken_;
  return &free_.pop_back();  // The warmest.
}

void StagingPool::give_back(StagingBlock& block) {
  --blocks_taken_;
  block.used = 0;
  block.deliveries.clear();
  free_.push_back(block);
}

void StagingPool::grow() {
  const memory::Slab& slab =
      slabs_.emplace_back(domain_, shape_.block_size * shape_.blocks_per_slab, Pin::buffer_rights);
  for (std::size_t index = 0; index < shape_.blocks_per_slab; ++index) {
    StagingBlock& block = blocks_.emplace_back();
    block.pool = this;
    block.keys = &slab.keys;
    block.bytes = slab.memory.bytes().subspan(index * shape_.block_size, shape_.block_size);
    free_.push_back(block);
  }
}

}  // namespace longarm::detail
