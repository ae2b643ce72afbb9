#pragma once

#include <atomic>
#include <longarm/coroutine.hpp>
#include <mutex>

#include "base/at_exit.hpp"
#include "base/clock.hpp"
#include "store/calls.hpp"

namespace longarm::store {

/// One server's part of a store, at a client, from its opening until its first failure.
/// Only coroutines may use it, but for what says that it is thread-safe.
class OpenStore {
 public:
  /// `checks_owner` is for the servers of a service whose store isn't immutable.
  static Operation<std::shared_ptr<OpenStore>> open(Connection server, const Names& names, bool checks_owner,
                                                    Duration timeout);

  OpenStore(Connection its_connection, RemoteRegion its_region, const Layout& its_layout, std::string hits_method,
            bool checks_owner);
  OpenStore(const OpenStore&) = delete;
  OpenStore& operator=(const OpenStore&) = delete;
  ~OpenStore();

  [[nodiscard]] Client client() const { return connection.client(); }

  /// How much longer a get may start here. Thread-safe.
  [[nodiscard]] LeaseClock::duration lease_left() const;
  /// Whether more than `lease_renewal_margin` is left, give or take a tick. It is cheaper. Thread-safe.
  [[nodiscard]] bool has_ample_lease();
  /// Reports the hits so far. Returns whether the server has granted a lease.
  Operation<bool> renew_lease(Duration timeout);
  /// The same in the background. It does nothing while one is unanswered, so a server that is stopped costs gets
  /// nothing.
  void report_hits();
  /// Ends when all hits have been reported.
  Operation<void> report_last_hits();
  /// Counts a hit. Returns true if `report_hits` is due. Thread-safe.
  bool note_hit(const Located& found);

  /// The same for a miss.
  bool note_miss();

  /// The arguments of a call, which carry the hits so far. `time` is as in `CallArgs`.
  std::string args_for(std::string_view key, Duration time = {});
  /// Takes in the result of a call that was started at `asked`.
  Answer read_answer(const Reply& reply, LeaseTime asked);

  const Connection connection;
  const RemoteRegion region;
  const Layout layout;
  const Transport transport;
  const bool is_on_this_host;
  const std::uint64_t largest_value;
  /// Of the puts that have been started and haven't ended, since each waits for those before it.
  std::uint64_t bytes_being_put = 0;
  /// Puts, erases, loads and gets that are calls, and haven't ended. A further call might wait behind them.
  unsigned calls_under_way = 0;
  [[nodiscard]] auto count_call() {
    ++calls_under_way;
    return AtExit([this] { --calls_under_way; });
  }

 private:
  const std::string hits_method_;
  Epoch epoch_;
  std::atomic<LeaseTime> lease_end_;
  std::atomic<std::int64_t> ample_at_ = -1;  // The wall clock's tick in which `has_ample_lease` last looked.

  std::mutex mutex_;  // For the next three.
  Hits hits_{};
  std::uint64_t bytes_hit_ = 0;
  TimePoint reported_at_;

  Operation<bool> report_;
};

/// A lease is renewed in the background once it has this much left.
inline constexpr auto lease_renewal_margin = 4s;

}  // namespace longarm::store
