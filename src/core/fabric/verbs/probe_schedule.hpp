#pragma once

#include <deque>
#include <queue>

#include "fabric/verbs/queue_member.hpp"

namespace longarm::fabric::verbs {

/// The clock of one completion queue's liveness checks, and the completion entries that it keeps for them.
class ProbeSchedule {
 public:
  static constexpr std::chrono::milliseconds tick_length{500};

  explicit ProbeSchedule(const MemberTable& members) : members_(members) {}

  /// Counts only the ticks that this thread was there for, so that its own absence is never a peer's silence.
  [[nodiscard]] std::uint32_t tick() const { return tick_; }
  void start_ticking();
  /// Readable when `run` is due.
  [[nodiscard]] int fd() const { return alarm_.fd(); }
  void run();

  void request_probe(Ticket ticket) { probes_due_.push_back(ticket); }
  void request_nudge(Ticket ticket, TimePoint when);
  [[nodiscard]] bool has_probes_due() const { return !probes_due_.empty(); }
  [[nodiscard]] bool can_probe() const;
  /// Sends a few of those that are due.
  void send_probes();

  /// Each probe or nudge holds an entry until its completion is polled, or its queue pair goes.
  [[nodiscard]] bool has_entry() const { return free_entries_ > 0; }
  void take_entry();
  void give_entries(std::uint32_t count) { free_entries_ += count; }

 private:
  using Nudge = std::pair<TimePoint, Ticket>;

  void set_alarm();

  const MemberTable& members_;
  std::uint32_t tick_ = 0;
  std::uint32_t free_entries_ = 0;
  TimePoint next_tick_ = never;
  std::deque<Ticket> probes_due_;
  std::priority_queue<Nudge, std::vector<Nudge>, std::greater<>> nudges_;
  Alarm alarm_;
};

}  // namespace longarm::fabric::verbs
