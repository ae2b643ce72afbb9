#pragma once

#include "server/calls/call_context.hpp"
#include "server/outbox.hpp"

namespace longarm::detail {

/// Takes one connection's calls through their phases: wait for quota, READ the input, run the handler,
/// WRITE the output, reply. A handler that places its input runs before the READ too.
/// Once a call's reply is out, the server touches none of its client's memory.
///
/// Each call is in the list of what it waits for, so a pump visits only those that can go on.
class CallQueue final : CallOwner {
 public:
  /// The channel need not have been constructed yet. With `needs_polling`, no payload moves unless the client's program
  /// polls.
  CallQueue(CallContext& context, const Credential& credential, Counters& counters, Outbox& outbox,
            queues::Channel* channel, bool needs_polling);
  CallQueue(const CallQueue&) = delete;
  CallQueue& operator=(const CallQueue&) = delete;
  /// Only after the queue pair has gone.
  ~CallQueue();

  /// Throws what the client is to be told, if the call can't start.
  void take(std::uint32_t id, const wire::CallRequest& request);
  void cancel(std::vector<std::uint64_t> ids);
  void pump();
  /// Whether its tenant, as that is now, may make all the calls that are under way.
  [[nodiscard]] bool are_all_allowed() const;

  [[nodiscard]] bool waits_for_batch() const { return moves_payload() || probe_ != Probe::none; }
  /// Whether a payload has held memory that others need, with nothing moving, since `limit` before now. Ask regularly.
  bool stalled(TimePoint now, Duration limit);

 private:
  /// An empty READ, which the client answers only if it polls.
  enum class Probe : std::uint8_t { none, wanted, sent, overdue };

  [[nodiscard]] bool moves_payload() const { return !posting_.empty() || !on_wire_.empty(); }
  /// Whether the client has lately shown that it polls. If not, it is probed.
  bool is_polling();
  void advance_probe();

  void answered(CallState& call) override;

  void take_answer(CallState& call);
  void cancel(CallState& call);
  void step(CallState& call);
  /// Charges the call if the quotas allow it. Unless it is `first` of those that have arrived, only a small one passes.
  bool admit(CallState& call, bool first);
  void start_reading(CallState& call);
  void read_input(CallState& call);
  void start_handler(CallState& call);
  void post_payloads();
  /// Returns false if the channel has no room for the rest.
  bool post_payload(CallState& call);
  void give_up(CallState& call, const Error& error, bool may_have_run);
  void wait_for_wire(CallState& call, CallList& afterwards);
  void reply(CallState& call);
  void end(CallState& call);
  void forget_place(const CallState& call);
  void count(const CallState& call, std::uint64_t ServerCounters::*counter, std::uint64_t amount = 1) const;

  CallContext& context_;
  const Credential& credential_;
  Counters& counters_;
  Outbox& outbox_;
  queues::Channel* channel_;
  ThreadQuota::Waiter place_in_line_;
  const std::shared_ptr<const void> connection_ = std::make_shared<char>();  // What `Call::connection` watches.

  CallList ready_;     // For their next step.
  CallList waiting_;   // For quota.
  CallList posting_;   // For room in the channel.
  CallList on_wire_;   // For their last batch.
  CallList handling_;  // For their answer.
  CallList over_;      // For the end of the pump.

  bool pumping_ = false;
  bool over_client_quota_ = false;  // That is what the first of `waiting_` waits for.
  std::uint64_t held_ = 0;
  std::uint64_t allowance_held_ = 0;
  std::size_t placed_ = 0;  // Calls whose input goes where their handler said.
  const bool needs_polling_;
  Probe probe_ = Probe::none;
  std::uint64_t probe_batch_ = 0;
  TimePoint polled_at_;
  std::uint64_t progress_seen_ = 0;
  TimePoint still_since_ = never;
};

}  // namespace longarm::detail
