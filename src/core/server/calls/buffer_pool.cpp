#include "server/calls/buffer_pool.hpp"

#include <bit>
#include <unordered_map>

#include "base/fork.hpp"
#include "base/host.hpp"
#include "base/internal.hpp"
#include "memory/pin_table.hpp"

namespace longarm::detail {
namespace {

/// Small blocks share a mapping and a registration.
std::uint64_t blocks_in_slab(std::uint64_t block_size) { return std::max<std::uint64_t>(1, 128_KiB / block_size); }

}  // namespace

struct BufferPool::GiveBack {
  std::shared_ptr<BufferPool> pool;
  Buffer block;
  unsigned born;

  void operator()(Pin* /*pin*/) {
    if (!forked_since(born)) pool->give_back(std::move(block));
  }
};

std::uint64_t BufferPool::footprint(std::uint64_t size) {
  if (size == 0 || size > std::uint64_t{1} << 62U) return size;
  // Four sizes to each doubling: few enough to be reused, and at most a fifth is wasted.
  const std::uint64_t step = std::max<std::uint64_t>(page_size(), std::bit_floor(size) / 4);
  return (size + step - 1) & ~(step - 1);
}

Buffer BufferPool::allocate(std::size_t size) {
  if (size == 0) return {};
  Buffer block = take(footprint(size));
  Pin* const pin = Internal::pin(block).get();
  const Bytes bytes = block.bytes().first(size);
  GiveBack deleter{shared_from_this(), std::move(block), fork_generation()};
  return Internal::make<Buffer>(std::shared_ptr<Pin>(pin, std::move(deleter)), bytes);
}

bool BufferPool::is_pooled(const Buffer& buffer) {
  return std::get_deleter<GiveBack>(Internal::pin(buffer)) != nullptr;
}

std::uint64_t BufferPool::bytes() const {
  const std::lock_guard lock(mutex_);
  return total_;
}

Buffer BufferPool::take(std::uint64_t block_size) {
  std::unique_lock lock(mutex_);
  if (SizeClass& size_class = size_classes_[block_size]; !size_class.idle.empty()) {
    Buffer block = std::move(size_class.idle.back());
    size_class.idle.pop_back();
    size_class.untouched = std::min(size_class.untouched, size_class.idle.size());
    idle_ -= block_size;
    idle_after_sweep_ = std::min(idle_after_sweep_, idle_);
    return block;
  }
  const std::uint64_t slab_size = blocks_in_slab(block_size) * block_size;
  // Blocks that share slabs with kept ones stay idle, and looking through them at each growth would be quadratic.
  const bool crowded = total_ + slab_size > target_ && idle_ > idle_after_sweep_;
  // Growing while much lies idle means that the sizes in demand have changed.
  const bool wasteful = idle_ > std::max(8_MiB, total_ / 8) && Clock::now() - last_sweep_ > 250ms;
  lock.unlock();
  if (crowded || wasteful) sweep(crowded);
  const auto pin = make_process_owned<Pin>(slab_size);
  PinTable::server_buffers().enter(pin);
  const auto slab = Internal::make<Buffer>(pin, pin->bytes());

  lock.lock();
  total_ += slab_size;
  idle_ += slab_size - block_size;
  for (std::uint64_t offset = block_size; offset < slab_size; offset += block_size) {
    size_classes_[block_size].idle.push_back(slab.slice(offset, block_size));
  }
  return slab.slice(0, block_size);
}

void BufferPool::give_back(Buffer block) {
  const std::lock_guard lock(mutex_);
  idle_ += block.size();
  size_classes_[block.size()].idle.push_back(std::move(block));
}

// A slab is freed whole, so an idle block stays for reuse while any other block of its slab does.
std::vector<Buffer> BufferPool::take_idle(bool everything) {
  std::vector<Buffer> dropped;
  const std::lock_guard lock(mutex_);
  for (auto& [block_size, size_class] : size_classes_) {
    const std::span candidates =
        std::span(size_class.idle).first(everything ? size_class.idle.size() : size_class.untouched);
    std::unordered_map<const Pin*, std::uint64_t> idle_in_slab;
    for (const Buffer& block : candidates) ++idle_in_slab[Internal::pin(block).get()];
    for (Buffer& block : candidates) {
      if (idle_in_slab[Internal::pin(block).get()] < blocks_in_slab(block_size)) continue;
      dropped.push_back(std::exchange(block, {}));
      total_ -= block_size;
      idle_ -= block_size;
    }
    std::erase_if(size_class.idle, [](const Buffer& block) { return block.empty(); });
    size_class.untouched = size_class.idle.size();
  }
  last_sweep_ = Clock::now();
  if (everything) idle_after_sweep_ = idle_;
  return dropped;
}

}  // namespace longarm::detail
