#include "server/calls/buffer_pool.hpp"

#include <bit>

#include "base/fork.hpp"
#include "base/host.hpp"
#include "base/internal.hpp"

namespace longarm::detail {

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
  if (Shelf& shelf = shelves_[block_size]; !shelf.idle.empty()) {
    Buffer block = std::move(shelf.idle.back());
    shelf.idle.pop_back();
    shelf.untouched = std::min(shelf.untouched, shelf.idle.size());
    return block;
  }
  // Small blocks share a registration.
  const std::uint64_t slab_size = std::max(block_size, 128_KiB / block_size * block_size);
  const bool crowded = total_ + slab_size > target_;
  lock.unlock();
  if (crowded) sweep(true);
  const auto pin = make_process_owned<Pin>(slab_size);
  const auto slab = Internal::make<Buffer>(pin, pin->bytes());

  lock.lock();
  total_ += slab_size;
  for (std::uint64_t offset = block_size; offset < slab_size; offset += block_size) {
    shelves_[block_size].idle.push_back(slab.slice(offset, block_size));
  }
  return slab.slice(0, block_size);
}

void BufferPool::give_back(Buffer block) {
  const std::lock_guard lock(mutex_);
  shelves_[block.size()].idle.push_back(std::move(block));
}

std::vector<Buffer> BufferPool::take_idle(bool everything) {
  std::vector<Buffer> dropped;
  const std::lock_guard lock(mutex_);
  for (auto& [block_size, shelf] : shelves_) {
    const std::size_t count = everything ? shelf.idle.size() : shelf.untouched;
    const auto end = shelf.idle.begin() + static_cast<std::ptrdiff_t>(count);
    std::move(shelf.idle.begin(), end, std::back_inserter(dropped));
    shelf.idle.erase(shelf.idle.begin(), end);
    shelf.untouched = shelf.idle.size();
    total_ -= count * block_size;
  }
  return dropped;
}

}  // namespace longarm::detail
