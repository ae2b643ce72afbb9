#include "server/calls/recent_buffers.hpp"

#include "base/internal.hpp"

namespace longarm::detail {
namespace {

constexpr std::size_t most_buffers = 64;

bool is_unused(const Buffer& buffer) {
  const std::shared_ptr<Pin>& pin = Internal::pin(buffer);
  if (pin.use_count() != 1) return false;
  // `use_count` is a relaxed load. Dropping a copy acquires the count, which orders this thread after earlier users.
  std::shared_ptr<Pin>(pin).reset();
  return true;
}

}  // namespace

Buffer RecentBuffers::allocate(std::size_t size) {
  const std::uint64_t footprint = BufferPool::footprint(size);
  if (size == 0 || footprint > most_bytes_ / 4) return pool_->allocate(size);
  const auto found = std::find_if(buffers_.begin(), buffers_.end(), [&](const Buffer& buffer) {
    return buffer.size() == footprint && is_unused(buffer);
  });
  const Buffer& whole = found != buffers_.end() ? *found : add(footprint);
  return Internal::make<Buffer>(Internal::pin(whole), whole.bytes().first(size));
}

const Buffer& RecentBuffers::add(std::uint64_t footprint) {
  while (buffers_.size() == most_buffers || bytes_ + footprint > most_bytes_) {
    bytes_ -= buffers_.front().size();
    buffers_.erase(buffers_.begin());
  }
  buffers_.push_back(pool_->allocate(footprint));
  bytes_ += footprint;
  return buffers_.back();
}

void RecentBuffers::clear() {
  buffers_.clear();
  bytes_ = 0;
}

}  // namespace longarm::detail
