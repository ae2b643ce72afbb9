#include "fabric/verbs/probe_schedule.hpp"

#include "base/invariant.hpp"

namespace longarm::fabric::verbs {

void ProbeSchedule::start_ticking() {
  if (next_tick_ != never) return;
  next_tick_ = Clock::now() + tick_length;
  set_alarm();
}

void ProbeSchedule::run() {
  const TimePoint now = Clock::now();
  while (!nudges_.empty() && nudges_.top().first <= now) {
    QueueMember* member = members_.find(nudges_.top().second);
    nudges_.pop();
    if (member != nullptr) member->send_nudge(now);
  }
  if (now >= next_tick_) {
    ++tick_;
    for (const auto& [number, member] : members_.all()) member->on_tick();
    next_tick_ = members_.all().empty() ? never : std::max<TimePoint>(next_tick_ + tick_length, now + tick_length / 2);
  }
  set_alarm();
}

void ProbeSchedule::set_alarm() {
  alarm_.set(nudges_.empty() ? next_tick_ : std::min(next_tick_, nudges_.top().first));
}

void ProbeSchedule::request_nudge(Ticket ticket, TimePoint when) {
  nudges_.emplace(when, ticket);
  if (nudges_.top().second == ticket) set_alarm();
}

bool ProbeSchedule::can_probe() const {
  constexpr std::uint32_t entries_kept_for_nudges = 4;
  return has_probes_due() && free_entries_ > entries_kept_for_nudges;
}

void ProbeSchedule::send_probes() {
  constexpr int most_at_once = 16;
  for (int sent = 0; sent < most_at_once && can_probe(); ++sent) {
    if (QueueMember* member = members_.find(probes_due_.front())) member->send_probe();
    probes_due_.pop_front();
  }
}

void ProbeSchedule::take_entry() {
  LONGARM_INVARIANT(has_entry());
  --free_entries_;
}

}  // namespace longarm::fabric::verbs
