#pragma once
// One connection's large transfers, from which it and its other links each take stripes as fast as they can carry them.

#include <condition_variable>
#include <list>
#include <mutex>

#include "base/topology.hpp"
#include "client/transfer/extent_cursor.hpp"

namespace longarm::detail {

class StripeQueue;
class StripedTransfer;

/// A region that links may open. When it goes, they close it.
struct StripedRegion {
  StripedRegion(RegionInfo its_info, std::weak_ptr<StripeQueue> its_queue)
      : info(std::move(its_info)), queue(std::move(its_queue)) {}
  StripedRegion(const StripedRegion&) = delete;
  StripedRegion& operator=(const StripedRegion&) = delete;
  ~StripedRegion();

  RegionInfo info;
  std::weak_ptr<StripeQueue> queue;
};

/// One of the connections that take stripes from a queue.
class Rail {
 public:
  /// `wake` has its worker advance soon. It is called on any thread, under the queue's lock.
  Rail(std::string its_name, DevicePlace place, std::function<void()> wake)
      : name(std::move(its_name)), place_(std::move(place)), wake_(std::move(wake)) {}

  const std::string name;  ///< No two rails of a queue have the same.

 private:
  friend class StripeQueue;
  /// In bytes a second, or 0 if that isn't known yet.
  [[nodiscard]] double rate() const { return recent_seconds_ > 0 ? recent_bytes_ / recent_seconds_ : 0; }

  DevicePlace place_;
  std::function<void()> wake_;
  LinkInfo info_;
  std::uint64_t in_flight_ = 0;
  std::uint64_t jobs_seen_ = 0;
  TimePoint measured_until_;
  double recent_bytes_ = 0;
  double recent_seconds_ = 0;
};

/// One transfer. Its public members are set before it is on the queue, and never afterwards.
class StripedJob {
 public:
  fabric::Opcode opcode = fabric::Opcode::read;
  Duration timeout{};
  std::weak_ptr<const StripedRegion> region;
  const DevicePlace* gpu = nullptr;  ///< If its memory is on one, only the cards that are nearest carry it.
  StripedTransfer* task = nullptr;   ///< Only for the main connection's worker.
  ExtentCursor untaken;              ///< The queue goes on to change it.

 private:
  friend class StripeQueue;

  std::vector<Extent> returned_;
  std::uint64_t returned_bytes_ = 0;
  unsigned stripes_on_main_ = 0;
  unsigned stripes_on_links_ = 0;
  std::vector<std::string> refused_by_;
  std::optional<Error> main_error_;  // Since the last stripe that succeeded.
  std::optional<Error> error_;
  TimePoint main_grace_ends_ = never;
  TimePoint links_grace_ends_ = never;
};

struct Stripe {
  std::shared_ptr<StripedJob> job;
  std::vector<Extent> parts;
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> fences;  ///< Connections that the server must have dropped before it is posted.
};

/// Thread-safe. The first rail is the main connection's, which takes whatever no other can, and whose errors count.
///
/// A rail keeps a few milliseconds of work in flight, and never takes what would make it finish after the others.
class StripeQueue {
 public:
  struct Ended {
    StripedTransfer* task;
    std::optional<Error> error;
  };

  explicit StripeQueue(std::shared_ptr<Rail> main) : rails_{std::move(main)} {}

  /// Returns false if the queue is full, or has a rail of that name.
  bool add_rail(std::shared_ptr<Rail> rail, const SocketAddress& address);
  void remove_rail(const Rail& rail);
  /// Removes all but the first. Their stripes still come back.
  void remove_links();
  [[nodiscard]] bool has_rail(const Rail& rail) const;
  [[nodiscard]] bool has_links() const;
  /// Null says that it is down.
  void set_connection(Rail& rail, const ConnectionInfo* connection);
  void set_place(Rail& rail, DevicePlace place);
  [[nodiscard]] std::vector<LinkInfo> links() const;
  void wake_links() const;
  /// The same, if any of the job is left.
  void wake_links_for(const StripedJob& job) const;

  void add_job(std::shared_ptr<StripedJob> job);
  [[nodiscard]] bool has_jobs() const;
  /// Also true if a job has come and gone since this rail last asked.
  bool has_had_jobs(Rail& rail) const;
  /// No more of it is taken, and its stripes are given up.
  void stop(StripedJob& job, const Error& why, Duration main_grace, Duration links_grace);
  /// Blocks until the links have given up their stripes of a job that has been stopped.
  void wait_for_links(const StripedJob& job);
  /// Takes the jobs off that nothing is left of, here or in flight.
  std::vector<Ended> take_ended();

  /// The oldest job that has something left for this rail, or null.
  [[nodiscard]] std::shared_ptr<StripedJob> next_job(const Rail& rail) const;
  /// Nothing if the rail has enough.
  std::optional<Stripe> take(Rail& rail, const std::shared_ptr<StripedJob>& job, Clock::duration round_trip);
  /// The rail can't carry this job, although it is up.
  void refuse(const Rail& rail, StripedJob& job);
  /// If the job has been stopped: why, and the grace that this rail has left.
  [[nodiscard]] std::optional<std::pair<Error, Duration>> stopped(const Rail& rail, const StripedJob& job) const;
  void succeed(Rail& rail, const Stripe& stripe);
  /// Nothing on this host touches the stripe's memory any more.
  void fail(Rail& rail, const Stripe& stripe, const Error& why);
  /// Writes may be left on this connection.
  void add_unfenced(std::uint64_t connection_id);
  [[nodiscard]] std::vector<std::uint64_t> unfenced() const;

  /// Whether an error says that the connection is at fault, so that another may do better.
  static bool blames_link(const Error& error);

 private:
  // These are under the lock.
  [[nodiscard]] bool is_main(const Rail& rail) const { return &rail == rails_.front().get(); }
  [[nodiscard]] static bool is_able(const Rail& rail, const StripedJob& job);
  [[nodiscard]] bool any_link_is_able(const StripedJob& job) const;
  [[nodiscard]] bool is_meant_for(const Rail& rail, const StripedJob& job) const;
  [[nodiscard]] std::uint64_t stripe_size(const Rail& rail, const StripedJob& job, Clock::duration round_trip) const;
  [[nodiscard]] static std::uint64_t bytes_left(const StripedJob& job);
  void note_stripe_back(Rail& rail, const Stripe& stripe);
  void reconsider();
  void stop_locked(StripedJob& job, const Error& why, Duration main_grace = default_grace,
                   Duration links_grace = default_grace);

  mutable std::mutex mutex_;
  std::condition_variable stripe_back_;
  std::vector<std::shared_ptr<Rail>> rails_;
  std::list<std::shared_ptr<StripedJob>> jobs_;
  std::uint64_t jobs_added_ = 0;
  std::uint64_t untaken_bytes_ = 0;
  std::vector<std::uint64_t> unfenced_;
};

}  // namespace longarm::detail
