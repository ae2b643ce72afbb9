#pragma once

#include "server/calls/buffer_pool.hpp"

namespace longarm::detail {

/// The few small buffers that one thread last took from the pool. Using one again takes no lock and no allocation.
class RecentBuffers {
 public:
  RecentBuffers(std::shared_ptr<BufferPool> pool, std::uint64_t most_bytes)
      : pool_(std::move(pool)), most_bytes_(most_bytes) {}

  Buffer allocate(std::size_t size);
  /// Each goes back to the pool once no call has it.
  void clear();

 private:
  const Buffer& add(std::uint64_t footprint);

  std::shared_ptr<BufferPool> pool_;
  std::uint64_t most_bytes_;
  std::uint64_t bytes_ = 0;
  std::vector<Buffer> buffers_;  // Oldest first, in use or not.
};

}  // namespace longarm::detail
