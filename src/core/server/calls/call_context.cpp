#include "server/calls/call_context.hpp"

#include "base/fork.hpp"
#include "base/internal.hpp"

namespace longarm::detail {

CallContext::CallContext(loop::EventLoop& loop, const ServerOptions& options, const Budget& budget,
                         Handlers& all_handlers, const std::shared_ptr<BufferPool>& buffers, Reclaimer& reclaimer,
                         std::function<void(TimePoint now)> check_stalls)
    : max_payload(options.max_payload),
      client_quota(options.client_quota),
      handlers(all_handlers, reclaimer),
      quota(loop, options.total_quota / budget.threads, budget.clients_per_thread(), options.payload_timeout,
            std::move(check_stalls)),
      recent_buffers(buffers, budget.recent_bytes),
      reclaimer_(reclaimer),
      origin_(std::make_shared<CallOrigin>(
          CallOrigin{loop.mailbox(), buffers, &recent_buffers, max_payload, fork_generation()})) {}

CallState& CallContext::start(CallList& list) {
  if (spare_.empty()) {
    CallState& made = *spare_.emplace_back(std::make_shared<CallState>());
    made.origin = origin_;
    made.list = &spare_;
    made.place = spare_.begin();
  }
  CallState& call = *spare_.back();
  call.move_to(list);
  return call;
}

void CallContext::end(CallState& call) {
  answered(call);
  // Other threads answer through the mailbox, so their references are dropped here. A pool's job is the exception.
  if (call.pool != nullptr || call.place->use_count() != 1 || spare_.size() > wire::max_credits) {
    call.list->erase(call.place);
    return;
  }
  call.cancelled.store(false, std::memory_order_relaxed);
  call.error.reset();
  call.args.clear();
  call.result.clear();
  call.phase = CallState::Phase::arrived;
  call.moved = call.last_batch = 0;
  call.move_to(spare_);
}

void CallContext::adopt(CallState& call) {
  call.cancelled = true;
  call.owner = this;
  std::exchange(call.list, nullptr)->erase(call.place);
}

void CallContext::answered(CallState& call) {
  if (call.next) reclaimer_.drop(std::pair(std::exchange(call.next, nullptr), std::move(call.input)));
  call.input = {};
  if (Internal::pin(call.output).use_count() == 1 && !BufferPool::is_pooled(call.output)) {
    reclaimer_.drop(std::move(call.output));
  }
  call.output = {};
  quota.refund(std::exchange(call.charge, {}));
}

const memory::Keys& CallContext::keys_of(const Buffer& buffer, memory::Domain& domain) {
  try {
    return Internal::pin(buffer)->keys(domain);
  } catch (const Error&) {
    // Idle buffers may be what holds the locked memory.
    recent_buffers.clear();
    origin_->buffers->free_idle_now();
    return Internal::pin(buffer)->keys(domain);
  }
}

}  // namespace longarm::detail
