#include "server/calls/quota.hpp"

#include "base/invariant.hpp"

namespace longarm::detail {

ThreadQuota::ThreadQuota(loop::EventLoop& loop, std::uint64_t bytes, unsigned clients, Duration payload_timeout,
                         std::function<void(TimePoint now)> check_stalls)
    : bytes_(bytes),
      all_allowances_(clients * allowance),
      check_period_(std::clamp<Duration>(payload_timeout / 8, 10ms, 1s)),
      check_(loop, [this, check = std::move(check_stalls)] {
        if (line_.empty() && placed_ == 0) return;
        const TimePoint now = Clock::now();
        check(now);
        check_.set(now + check_period_);
      }) {}

bool ThreadQuota::take_input(Waiter& waiter, std::uint64_t bytes, bool may_pass) {
  const bool has_turn = may_pass || line_.empty() || &line_.front() == &waiter;
  if (has_turn && output_held_ <= bytes_ && (bytes == 0 || fits_quota(input_held(), bytes, bytes_))) {
    input_held_.store(input_held() + bytes, std::memory_order_relaxed);
    leave_line(waiter);
    return true;
  }
  keep_checking();
  if (!waiter.linked()) line_.push_back(waiter);
  return false;
}

void ThreadQuota::add_placed() {
  keep_checking();
  ++placed_;
}

void ThreadQuota::keep_checking() {
  if (line_.empty() && placed_ == 0) check_.set_no_later_than(coarse_now() + check_period_);
}

void ThreadQuota::refund(const Charge& charge) {
  LONGARM_INVARIANT(charge.input <= input_held() && charge.output <= output_held_);
  input_held_.store(input_held() - charge.input, std::memory_order_relaxed);
  output_held_ -= charge.output;
  allowances_held_ -= charge.allowance;
  wake_first();
}

void ThreadQuota::leave_line(Waiter& waiter) {
  if (!waiter.linked()) return;
  waiter.unlink();
  wake_first();
}

void ThreadQuota::wake_first() {
  if (!line_.empty()) line_.front().channel->schedule();
}

}  // namespace longarm::detail
