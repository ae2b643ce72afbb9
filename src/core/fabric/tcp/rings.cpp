#include "fabric/tcp/rings.hpp"

#include <sys/mman.h>

#include <cstring>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/invariant.hpp"
#include "base/thread_sanitizer.hpp"
#include "fabric/queues.hpp"
#include "fabric/tcp/frame.hpp"

namespace longarm::fabric::tcp {
namespace {

/// Two ends in one process have the memory at different addresses, so ThreadSanitizer can't see what orders them.
char all_rings;

/// An empty ring that has come this far starts again, so that small messages keep to one page.
constexpr std::uint32_t rewind_after = 3072;
/// The reader is told of a long write in steps of this size.
constexpr std::uint32_t publish_after = 16 * 1024;

}  // namespace

Rings::Rings(Mapping memory, bool active)
    : memory_(std::move(memory)),
      out_(*reinterpret_cast<Header*>(memory_.bytes().data() + (active ? 0 : ring_memory_size / 2))),
      in_(*reinterpret_cast<Header*>(memory_.bytes().data() + (active ? ring_memory_size / 2 : 0))) {
  static_assert(sizeof(Header) + capacity <= ring_memory_size / 2);
  LONGARM_INVARIANT(memory_.bytes().size() == ring_memory_size);
}

void Rings::start_sending(std::uint64_t socket_bytes) {
  out_.socket_end.store(socket_bytes + 1);
  sending_ = owes_doorbell_ = true;
}

std::optional<std::uint64_t> Rings::end_of_socket() const {
  const std::uint64_t end = in_.socket_end.load();
  return end != 0 ? std::optional(end - 1) : std::nullopt;
}

void Rings::look_at_taken() {
  peer_taken_ = out_.taken.load();
  if (written_ - peer_taken_ > capacity) terminate_for(Fault::malformed);
}

std::uint32_t Rings::room() {
  if (written_ - start_ > rewind_after) {
    look_at_taken();
    if (peer_taken_ == written_) start_ = written_;
  }
  return capacity - (written_ - peer_taken_);
}

void Rings::write(std::span<const iovec> parts) {
  std::uint32_t published = written_;
  for (const iovec& part : parts) {
    const auto* const from = static_cast<const std::byte*>(part.iov_base);
    const std::uint32_t at = (written_ - start_) % capacity;
    const std::size_t before_end = std::min<std::size_t>(part.iov_len, capacity - at);
    std::memcpy(data_of(out_) + at, from, before_end);
    if (before_end != part.iov_len) std::memcpy(data_of(out_), from + before_end, part.iov_len - before_end);
    written_ += static_cast<std::uint32_t>(part.iov_len);
    past_first_page_ |= sizeof(Header) + at + part.iov_len > 4096;
    if (written_ - published < publish_after) continue;
    publish();
    published = written_;
  }
  if (written_ != published) publish();
  // So that `room` always looks at a ring that has gone round.
  if (written_ - start_ >= 2 * capacity) start_ += capacity;
  wake_peer(for_input);
}

void Rings::publish() {
  thread_sanitizer::release(&all_rings);
  out_.head.store(std::uint64_t{start_} << 32U | written_, std::memory_order_release);
}

std::size_t Rings::read(Bytes first, Bytes second) {
  const std::uint64_t head = in_.head.load(std::memory_order_acquire);
  const std::uint32_t available = static_cast<std::uint32_t>(head) - taken_;
  if (available == 0) return 0;
  if (available > capacity) terminate_for(Fault::malformed);
  thread_sanitizer::acquire(&all_rings);
  std::uint32_t left = available;
  for (const Bytes& into : {first, second}) {
    const auto count = static_cast<std::uint32_t>(std::min<std::size_t>(into.size(), left));
    if (count == 0) continue;
    const std::uint32_t at = (taken_ - static_cast<std::uint32_t>(head >> 32U)) % capacity;
    const std::uint32_t before_end = std::min(count, capacity - at);
    std::memcpy(into.data(), data_of(in_) + at, before_end);
    if (before_end != count) std::memcpy(into.data() + before_end, data_of(in_), count - before_end);
    taken_ += count;
    left -= count;
  }
  // A writer waits only for a ring that is nearly full. If it became so meanwhile, the next read finds that.
  in_.taken.store(taken_, std::memory_order_release);
  if (available >= capacity / 4) wake_peer(for_room);
  next_input_ = data_of(in_) + (taken_ - static_cast<std::uint32_t>(head >> 32U)) % capacity;
  return available - left;
}

// This follows a store of a count, and the peer loads the count after it has stored its flag, so one end sees what the
// other wrote. A fence, unlike a locked store of the count, lets the count's cache line travel with the data's.
void Rings::wake_peer(std::uint32_t reason) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((in_.asleep.load() & reason) != 0 && in_.asleep.exchange(0) != 0) owes_doorbell_ = true;
}

void Rings::trim() {
  if (!past_first_page_) return;
  look_at_taken();
  if (peer_taken_ != written_) return;
  start_ = written_;
  past_first_page_ = false;
  check(madvise(reinterpret_cast<std::byte*>(&out_) + page_size(), ring_memory_size / 2 - page_size(), MADV_REMOVE),
        "give back a ring's memory");
}

}  // namespace longarm::fabric::tcp
