#include "server/calls/call_state.hpp"

#include "server/worker.hpp"

namespace longarm::detail {

CallState::CallState(Worker& its_worker)
    : worker(its_worker),
      mailbox(worker.loop().mailbox()),
      buffers(worker.state().buffers),
      max_payload(worker.state().options.max_payload) {}

void CallState::clear() {
  cancelled.store(false, std::memory_order_relaxed);
  error.reset();
  args.clear();
  result.clear();
  phase = Phase::queued;
  needed = moved = last_batch = 0;
}

std::shared_ptr<CallState> SpareCalls::take(Worker& worker) {
  if (calls_.empty()) return std::make_shared<CallState>(worker);
  std::shared_ptr<CallState> call = std::move(calls_.back());
  calls_.pop_back();
  return call;
}

// Answers reach this thread by mail, so every other reference has been dropped here.
void SpareCalls::give_back(std::shared_ptr<CallState> call) {
  constexpr std::size_t most_kept = 256;
  if (call.use_count() != 1 || calls_.size() == most_kept) return;
  call->clear();
  calls_.push_back(std::move(call));
}

}  // namespace longarm::detail
