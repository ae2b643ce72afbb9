#pragma once
// The two sides of an entry's lease, with no I/O. docs/internals/store-consistency.md says what rests on them.

#include <cstdint>

#include "base/clock.hpp"

namespace longarm::registry {

/// A registry lists an entry for this long after each write.
inline constexpr std::chrono::seconds lease_time{10};
/// Its server counts on less, since the two clocks may run at different rates.
inline constexpr std::chrono::seconds trusted_lease_time{8};
inline constexpr std::chrono::seconds renewal_interval{2};

/// What a server knows of its own entry.
class Lease {
 public:
  enum class Write : bool { renew, create };

  /// Says which write to make now. An entry that may have run out is created anew, in a new term.
  Write begin_write(LeaseTime now) {
    began_ = now;
    write_ = now < until_ ? Write::renew : Write::create;
    if (write_ == Write::create) ++term_;
    return write_;
  }
  /// After a write that has succeeded. `found` is false if a renewal found the entry gone.
  void end_write(LeaseTime now, bool found) {
    const bool unbroken = write_ == Write::create || (found && now < until_);
    until_ = unbroken ? began_ + trusted_lease_time : LeaseTime();
  }

  [[nodiscard]] std::uint64_t term() const { return term_; }
  [[nodiscard]] LeaseClock::duration left(LeaseTime now) const { return std::max(until_, now) - now; }

 private:
  std::uint64_t term_ = 0;
  LeaseTime until_;
  LeaseTime began_;
  Write write_ = Write::create;
};

/// What a reader of a directory knows of one entry. A file's age can't prove that its lease has run out, since the file
/// system's clock may have been set. Only seeing it unchanged for the whole lease does.
class Sighting {
 public:
  /// The file's time was `stamp` at some moment between `before` and `after`, and it seemed to be `age` old.
  void note(std::chrono::nanoseconds stamp, std::chrono::nanoseconds age, LeaseTime before, LeaseTime after) {
    if (first_seen_ == LeaseTime() || stamp != stamp_) *this = Sighting(stamp, age, after);
    unchanged_for_ = std::max(before, first_seen_) - first_seen_;
  }

  [[nodiscard]] bool has_run_out() const { return unchanged_for_ >= lease_time; }
  [[nodiscard]] bool seems_alive() const { return std::chrono::abs(first_age_) + unchanged_for_ <= lease_time; }

  Sighting() = default;

 private:
  Sighting(std::chrono::nanoseconds stamp, std::chrono::nanoseconds age, LeaseTime seen)
      : stamp_(stamp), first_age_(age), first_seen_(seen) {}

  std::chrono::nanoseconds stamp_{};
  std::chrono::nanoseconds first_age_{};
  LeaseTime first_seen_;
  LeaseClock::duration unchanged_for_{};
};

}  // namespace longarm::registry
