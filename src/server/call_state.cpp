#include "server/call_state.hpp"

#include "base/internal.hpp"
#include "server/worker.hpp"

namespace longarm::detail {
namespace {

// Spare blocks count against no quota, so they are few. Beside a larger payload, the pool's lock is nothing.
constexpr std::uint64_t largest_block = 256_KiB;
constexpr std::uint64_t most_block_bytes = 1_MiB;
constexpr std::size_t most_spare_calls = 256;

template <class T>
bool is_sole_owner(const std::shared_ptr<T>& shared) {
  if (shared.use_count() != 1) return false;
  // Counting orders nothing. Dropping a copy comes after all that earlier owners did on their threads.
  std::shared_ptr<T>(shared).reset();
  return true;
}

std::uint64_t block_bytes_of(const CallState& call) { return call.input_block.size() + call.output_block.size(); }

}  // namespace

CallState::CallState(Worker& its_worker)
    : worker(its_worker),
      loop(&worker.loop()),
      mailbox(loop->mailbox()),
      buffers(worker.commons().buffers),
      max_payload(worker.commons().options.max_payload) {}

void CallState::clear() {
  cancelled.store(false, std::memory_order_relaxed);
  error.reset();
  args.clear();
  result.clear();
  phase = Phase::queued;
  needed = moved = last_batch = 0;
}

Buffer CallState::allocate(std::size_t size, Buffer& block) const {
  if (size == 0 || size > largest_block) return buffers->allocate(size);
  const std::uint64_t footprint = BufferPool::footprint(size);
  if (block.size() != footprint || !is_sole_owner(Internal::pin(block))) block = buffers->allocate(footprint);
  return Internal::make<Buffer>(Internal::pin(block), block.bytes().first(size));
}

std::shared_ptr<CallState> SpareCalls::take(Worker& worker) {
  if (calls_.empty()) return std::make_shared<CallState>(worker);
  std::shared_ptr<CallState> call = std::move(calls_.back());
  calls_.pop_back();
  block_bytes_ -= block_bytes_of(*call);
  return call;
}

// Answers reach this thread by mail, so every other reference has been dropped here.
void SpareCalls::give_back(std::shared_ptr<CallState> call) {
  if (call.use_count() != 1 || calls_.size() == most_spare_calls) return;
  if (block_bytes_ + block_bytes_of(*call) > most_block_bytes) call->input_block = call->output_block = {};
  block_bytes_ += block_bytes_of(*call);
  call->clear();
  calls_.push_back(std::move(call));
}

void SpareCalls::clear() {
  calls_.clear();
  block_bytes_ = 0;
}

}  // namespace longarm::detail
