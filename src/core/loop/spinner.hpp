#pragma once

#include "base/clock.hpp"

namespace longarm::loop {

/// Decides how long a loop spins before it sleeps.
///
/// The spin is counted in empty turns, so that it stays in proportion to a round trip on any machine. Spinning is
/// worse than useless when work is rare, or when the peer needs this very core to answer. So after spins that
/// found nothing, more and more of them are left out, until one pays again.
class Spinner {
 public:
  /// Work was found.
  void hit() {
    if (restful_hits_ > 0) [[unlikely]] {
      --restful_hits_;
      idle_turns_ = limit_;
      spent_ = true;
      return;
    }
    if (doubt_ > 0 && !spent_ && speaks_for_spinning()) --doubt_;
    restart();
  }
  /// Work is expected.
  void restart() {
    idle_turns_ = 0;
    spent_ = false;
  }
  /// The work at hand has no sequel that is worth spinning for, beyond the few turns that finish it.
  void rest() { restful_hits_ = 4; }

  /// A turn found nothing. Returns false when it may be time to sleep.
  bool miss() { return ++idle_turns_ <= limit_; }

  [[nodiscard]] bool spent() const { return spent_; }
  /// Whether to sleep now. It may read the clock.
  bool exhausted() {
    if (spent_) idle_turns_ = limit_;
    if (spent_ || idle_turns_ <= limit_) return spent_;
    if (skips_ > 0) {
      --skips_;
    } else {
      // On a card, all those turns are shorter than one large transfer.
      const TimePoint now = Clock::now();
      if (idle_turns_ == limit_ + 1) overtime_end_ = now + overtime;
      if (now < overtime_end_) return false;
      doubt_ = std::min(doubt_ + doubt_per_miss, most_doubt);
      if (doubt_ > 2 * doubt_per_miss) skips_ = 1U << (doubt_ / doubt_per_miss);
    }
    idle_turns_ = limit_ = skips_ > 0 ? short_spin : full_spin;
    return spent_ = true;
  }

 private:
  /// Work that is there at once says little, since the peer may have run on this core. But a long run of it makes a
  /// rare miss cheap, and is all that a loop sees whose peer answers before the post has returned.
  bool speaks_for_spinning() {
    return idle_turns_ > short_spin || (limit_ == full_spin && ++prompt_hits_ % prompt_hits_per_doubt == 0);
  }

  static constexpr unsigned full_spin = 2048;
  static constexpr unsigned short_spin = 2;
  static constexpr std::chrono::microseconds overtime{100};
  static constexpr unsigned doubt_per_miss = 4;
  static constexpr unsigned most_doubt = 8 * doubt_per_miss;
  static constexpr unsigned prompt_hits_per_doubt = 64;

  unsigned limit_ = full_spin;
  unsigned idle_turns_ = full_spin;
  bool spent_ = true;
  unsigned doubt_ = 0;
  unsigned prompt_hits_ = 0;
  unsigned skips_ = 0;
  unsigned restful_hits_ = 0;
  TimePoint overtime_end_;
};

}  // namespace longarm::loop
