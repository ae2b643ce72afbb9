#pragma once
// One connection's large transfers, from which it and its other links each take shares as fast as they can carry them.

#include <condition_variable>
#include <list>
#include <mutex>

#include "base/topology.hpp"
#include "client/transfer/extent_cursor.hpp"

namespace longarm::detail {

class Board;
class SpreadTransfer;

/// A region that links may open. When it goes, they close it.
struct SpreadRegion {
  SpreadRegion(RegionInfo its_info, std::weak_ptr<Board> its_board)
      : info(std::move(its_info)), board(std::move(its_board)) {}
  SpreadRegion(const SpreadRegion&) = delete;
  SpreadRegion& operator=(const SpreadRegion&) = delete;
  ~SpreadRegion();

  RegionInfo info;
  std::weak_ptr<Board> board;
};

/// A connection's place at a board.
class Seat {
 public:
  /// `wake` has its carrier advance soon. It is called on any thread, under the board's lock.
  Seat(std::string its_name, DevicePlace place, std::function<void()> wake)
      : name(std::move(its_name)), place_(std::move(place)), wake_(std::move(wake)) {}

  const std::string name;  ///< No two seats of a board have the same.

 private:
  friend class Board;
  /// In bytes a second, or 0 if that isn't known yet.
  [[nodiscard]] double rate() const { return recent_seconds_ > 0 ? recent_bytes_ / recent_seconds_ : 0; }

  DevicePlace place_;
  std::function<void()> wake_;
  LinkInfo info_;
  std::uint64_t in_flight_ = 0;
  TimePoint measured_until_;
  double recent_bytes_ = 0;
  double recent_seconds_ = 0;
};

/// One transfer. Its public members are set before it is on the board, and never afterwards.
class SpreadJob {
 public:
  fabric::Opcode opcode = fabric::Opcode::read;
  Duration timeout{};
  std::weak_ptr<const SpreadRegion> region;
  const DevicePlace* gpu = nullptr;  ///< If its memory is on one, only the cards that are nearest carry it.
  SpreadTransfer* task = nullptr;    ///< Only for the main connection's carrier.
  ExtentCursor untaken;              ///< The board goes on to change it.

 private:
  friend class Board;

  std::vector<Extent> returned_;
  std::uint64_t returned_bytes_ = 0;
  unsigned shares_on_main_ = 0;
  unsigned shares_on_links_ = 0;
  std::vector<std::string> refused_by_;
  std::optional<Error> main_error_;  // Since the last share that succeeded.
  std::optional<Error> error_;
  TimePoint main_grace_ends_ = never;
  TimePoint links_grace_ends_ = never;
};

struct Share {
  std::shared_ptr<SpreadJob> job;
  std::vector<Extent> parts;
  std::uint64_t bytes = 0;
  std::vector<std::uint64_t> fences;  ///< Connections that the server must have dropped before it is posted.
};

/// Thread-safe. The first seat is the main connection's, which takes whatever no other can, and whose errors count.
///
/// A seat keeps a few milliseconds of work in flight, and never takes what would make it finish after the others.
class Board {
 public:
  struct Ended {
    SpreadTransfer* task;
    std::optional<Error> error;
  };

  explicit Board(std::shared_ptr<Seat> main) : seats_{std::move(main)} {}

  /// Returns false if the board is full, or has a seat of that name.
  bool add_seat(std::shared_ptr<Seat> seat, const SocketAddress& address);
  void remove_seat(const Seat& seat);
  /// Removes all but the first. Their shares still come back.
  void remove_links();
  [[nodiscard]] bool is_seated(const Seat& seat) const;
  [[nodiscard]] bool has_links() const;
  /// Null says that it is down.
  void set_connection(Seat& seat, const ConnectionInfo* connection);
  void set_place(Seat& seat, DevicePlace place);
  [[nodiscard]] std::vector<LinkInfo> links() const;
  void wake_links() const;
  /// The same, if any of the job is left.
  void wake_links_for(const SpreadJob& job) const;

  void add_job(std::shared_ptr<SpreadJob> job);
  [[nodiscard]] bool has_jobs() const;
  /// No more of it is taken, and its shares are given up.
  void stop(SpreadJob& job, const Error& why, Duration main_grace, Duration links_grace);
  /// Blocks until the links have given up their shares of a job that has been stopped.
  void wait_for_links(const SpreadJob& job);
  /// Takes the jobs off that nothing is left of, here or in flight.
  std::vector<Ended> take_ended();

  /// The oldest job that has something left for this seat, or null.
  [[nodiscard]] std::shared_ptr<SpreadJob> next_job(const Seat& seat) const;
  /// Nothing if the seat has enough.
  std::optional<Share> take(Seat& seat, const std::shared_ptr<SpreadJob>& job, Clock::duration round_trip);
  /// The seat can't carry this job, although it is up.
  void refuse(const Seat& seat, SpreadJob& job);
  /// If the job has been stopped: why, and the grace that this seat has left.
  [[nodiscard]] std::optional<std::pair<Error, Duration>> stopped(const Seat& seat, const SpreadJob& job) const;
  void succeed(Seat& seat, const Share& share);
  /// Nothing on this host touches the share's memory any more.
  void fail(Seat& seat, const Share& share, const Error& why);
  /// Writes may be left on this connection.
  void add_unfenced(std::uint64_t connection_id);
  [[nodiscard]] std::vector<std::uint64_t> unfenced() const;

  /// Whether an error says that the connection is at fault, so that another may do better.
  static bool blames_link(const Error& error);

 private:
  // These are under the lock.
  [[nodiscard]] bool is_main(const Seat& seat) const { return &seat == seats_.front().get(); }
  [[nodiscard]] static bool is_able(const Seat& seat, const SpreadJob& job);
  [[nodiscard]] bool any_link_is_able(const SpreadJob& job) const;
  [[nodiscard]] bool is_meant_for(const Seat& seat, const SpreadJob& job) const;
  [[nodiscard]] std::uint64_t share_size(const Seat& seat, const SpreadJob& job, Clock::duration round_trip) const;
  [[nodiscard]] static std::uint64_t bytes_left(const SpreadJob& job);
  void note_share_back(Seat& seat, const Share& share);
  void reconsider();
  void stop_locked(SpreadJob& job, const Error& why, Duration main_grace = default_grace,
                   Duration links_grace = default_grace);

  mutable std::mutex mutex_;
  std::condition_variable share_back_;
  std::vector<std::shared_ptr<Seat>> seats_;
  std::list<std::shared_ptr<SpreadJob>> jobs_;
  std::uint64_t untaken_bytes_ = 0;
  std::vector<std::uint64_t> unfenced_;
};

}  // namespace longarm::detail
