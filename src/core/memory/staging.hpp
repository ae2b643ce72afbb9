#pragma once
// Pinned blocks that plain memory passes through, on devices that need memory to be registered.

#include <deque>

#include "base/intrusive_list.hpp"
#include "memory/domain.hpp"

namespace longarm::detail {

class StagingPool;

/// It serves one batch at a time.
struct StagingBlock : ListHook {
  /// Bytes that were read into the block, and where they belong.
  struct Delivery {
    std::byte* to;
    const std::byte* from;
    std::size_t length;
  };

  StagingPool* pool = nullptr;
  const memory::Keys* keys = nullptr;
  Bytes bytes;
  std::size_t used = 0;
  std::uint64_t batch = 0;
  std::vector<Delivery> deliveries;
};

/// Grows as it is used, up to a fixed number of blocks or the locked-memory limit.
class StagingPool {
 public:
  struct Shape {
    std::size_t block_size;
    std::size_t blocks_per_slab;
    std::size_t most_blocks;
  };

  StagingPool(memory::Domain& domain, const Shape& shape) : domain_(domain), shape_(shape) {}

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t blocks_left() const { return shape_.most_blocks - blocks_taken_; }
  /// Null if all are in use. Throws if there can't be even one.
  StagingBlock* take();
  void give_back(StagingBlock& block);

 private:
  void grow();

  memory::Domain& domain_;
  Shape shape_;
  std::deque<memory::Slab> slabs_;
  std::deque<StagingBlock> blocks_;
  IntrusiveList<StagingBlock> free_;
  std::size_t blocks_taken_ = 0;
};

}  // namespace longarm::detail
