#pragma once

#include "queues/channel.hpp"

namespace longarm::detail {

/// The bytes that a call counts for, against its client's quota and its thread's.
struct Charge {
  std::uint64_t to_client = 0;
  std::uint64_t input = 0;
  std::uint64_t output = 0;
  std::uint64_t allowance = 0;  ///< What it takes of its client's allowance for small calls.
};

/// A call that needs most of a quota may overshoot it, or a few small ones that linger would shut it out.
inline bool fits_quota(std::uint64_t held, std::uint64_t more, std::uint64_t quota) {
  return held + more <= quota || (more > quota / 2 && held <= quota / 2);
}

/// One thread's share of `total_quota`, and the line of connections that wait for it.
class ThreadQuota {
 public:
  /// What one client's calls may hold, input and output space together, without waiting for the quota.
  /// So clients that are slow or stopped can use up the quota, and small calls still go on.
  static constexpr std::uint64_t allowance = 64_KiB;

  /// A connection's place in the line. Its channel is scheduled when its turn may have come.
  struct Waiter : ListHook {
    queues::Channel* channel = nullptr;
  };

  /// While anyone is in line, or any input is placed, `check_stalls` is called several times in each `payload_timeout`.
  ThreadQuota(loop::EventLoop& loop, std::uint64_t bytes, unsigned clients, Duration payload_timeout,
              std::function<void(TimePoint now)> check_stalls);

  /// Takes bytes for input, or puts the waiter in line. With `may_pass`, bytes that fit needn't wait for their turn.
  bool take_input(Waiter& waiter, std::uint64_t bytes, bool may_pass);
  /// Whether a call of this size would find a line, or take the quota past its half.
  [[nodiscard]] bool is_scarce(std::uint64_t input, std::uint64_t output) const {
    return has_line() || std::max(input_held() + input, output_held_ + output) > bytes_ / 2;
  }
  /// Takes a small call's input whatever the quota. It fails only if handlers keep the calls of clients that have gone.
  bool take_small(const Charge& charge) {
    if (allowances_held_ + charge.allowance > all_allowances_) return false;
    allowances_held_ += charge.allowance;
    input_held_.store(input_held() + charge.input, std::memory_order_relaxed);
    return true;
  }
  /// Output has a quota of the same size. It exists already, so it is later calls that wait for it.
  void add_output(std::uint64_t bytes) { output_held_ += bytes; }
  void refund(const Charge& charge);
  void leave_line(Waiter& waiter);
  [[nodiscard]] bool has_line() const { return !line_.empty(); }
  /// Input that goes where its handler said takes no quota, but the program is waiting for that memory.
  void add_placed();
  void remove_placed() { --placed_; }

  /// Thread-safe.
  [[nodiscard]] std::uint64_t input_held() const { return input_held_.load(std::memory_order_relaxed); }

 private:
  void wake_first();
  void keep_checking();

  std::uint64_t bytes_;
  std::uint64_t all_allowances_;
  std::atomic<std::uint64_t> input_held_ = 0;
  std::uint64_t output_held_ = 0;
  std::uint64_t allowances_held_ = 0;
  std::size_t placed_ = 0;
  IntrusiveList<Waiter> line_;
  Duration check_period_;
  loop::Timer check_;
};

}  // namespace longarm::detail
