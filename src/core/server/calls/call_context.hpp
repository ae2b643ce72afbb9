#pragma once

#include "server/accept/budget.hpp"
#include "server/calls/call_state.hpp"
#include "server/calls/handlers.hpp"
#include "server/counters.hpp"

namespace longarm::detail {

/// What the calls of one thread share. It also owns those whose connection has gone while a handler has them.
class CallContext final : public CallOwner {
 public:
  CallContext(loop::EventLoop& loop, const ServerOptions& options, const Budget& budget, Handlers& all_handlers,
              const std::shared_ptr<BufferPool>& buffers, Reclaimer& reclaimer,
              std::function<void(TimePoint now)> check_stalls);

  /// Appends a call in its first phase.
  CallState& start(CallList& list);
  /// Takes a call that no handler has out of its list, and frees what it holds.
  void end(CallState& call);
  /// Takes a call that a handler has out of its list. It stays charged to the thread until the handler lets go.
  void adopt(CallState& call);

  /// Registers the buffer if need be.
  const memory::Keys& keys_of(const Buffer& buffer, memory::Domain& domain);

  const std::uint64_t max_payload;
  const std::uint64_t client_quota;
  Handlers::View handlers;
  ThreadQuota quota;
  RecentBuffers recent_buffers;

 private:
  void answered(CallState& call) override;

  Reclaimer& reclaimer_;
  std::shared_ptr<const CallOrigin> origin_;
  CallList spare_;
};

}  // namespace longarm::detail
