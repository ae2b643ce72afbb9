#pragma once

#include <longarm/status.hpp>

#include "link/channel.hpp"
#include "server/calls/call_state.hpp"

namespace longarm::detail {

class Session;

/// Takes one connection's calls through their phases: wait for quota, READ the input, run the handler,
/// WRITE the output, reply. Once a call's reply is out, the server touches none of its client's memory.
class CallQueue : public ListHook {
 public:
  CallQueue(Worker& worker, Session& session) : worker_(worker), session_(session) {}
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;
  /// Only after the queue pair has gone.
  ~CallQueue();

  /// Throws what the client is to be told, if the call can't start.
  void take(std::uint32_t id, const wire::CallRequest& request);
  void cancel(std::uint64_t id);
  void answered(CallState& call);
  void pump(link::Channel& channel);

  [[nodiscard]] bool empty() const { return calls_.empty(); }
  [[nodiscard]] Session& session() const { return session_; }
  /// Whether a payload has held memory, with nothing moving, since `limit` before now. Ask regularly.
  bool stalled(const link::Channel& channel, TimePoint now, Duration limit);

 private:
  void advance(const std::shared_ptr<CallState>& call, link::Channel& channel);
  bool admit(CallState& call);
  bool move_payload(CallState& call, link::Channel& channel, fabric::Opcode opcode);
  const memory::Keys& keys_of(const Buffer& buffer, memory::Domain& domain);
  void reply(CallState& call);
  void count(const CallState& call, std::uint64_t ServerCounters::*counter, std::uint64_t amount = 1) const;
  void let_go(CallState& call);

  Worker& worker_;
  Session& session_;
  std::vector<std::shared_ptr<CallState>> calls_;
  const CallState* in_handler_ = nullptr;
  std::uint64_t held_ = 0;
  bool line_blocked_ = false;  // Within one pump: an earlier call still waits for quota.
  std::uint64_t progress_seen_ = 0;
  TimePoint still_since_ = never;
};

}  // namespace longarm::detail
