#pragma once

#include <functional>
#include <list>
#include <map>

#include "base/state_machine.hpp"
#include "base/transfer_window.hpp"
#include "replica/contents.hpp"
#include "replica/piece_cutter.hpp"

namespace longarm::replica {

struct ReadJob;

/// A replica that is silent for this long loses its pieces to the others.
inline constexpr Duration replica_patience = 3s;

/// A piece of a read, given to one source.
struct Assignment {
  std::shared_ptr<ReadJob> job;
  Piece piece;
  Duration timeout{};
  std::optional<Operation<void>> read{};  ///< Unset until the region is open, and after the end.
  TimePoint started{};
  bool withdrawn = false;  ///< The reader took it back, so an error is not the source's fault.
  std::optional<Error> error{};
};

/// One server that may have the contents: what it holds for the reader, and the pieces that it is sending.
/// Nothing here waits.
class Source {
 public:
  using Assignments = std::list<Assignment>;
  using Filter = std::function<bool(const Assignment&)>;

  /// The server that settled the contents.
  Source(const Contents& contents, Waker waker);
  /// Another, which has nothing until `advance` has compared its contents.
  Source(const Contents& contents, std::uint64_t server_id, Operation<Connection> connecting, Waker waker);

  [[nodiscard]] std::uint64_t server_id() const { return server_id_; }
  [[nodiscard]] bool joined() const { return !has_.empty(); }
  [[nodiscard]] bool has(std::size_t region) const { return joined() && has_[region]; }
  [[nodiscard]] bool idle() const { return active_.empty() && ended_.empty(); }
  [[nodiscard]] bool has_room(bool spread) const;
  /// The share of its window that is in use.
  [[nodiscard]] double load() const { return static_cast<double>(in_flight_) / static_cast<double>(window_.size()); }
  /// The time for each whole piece of late, or zero if there was none. A mean, since pieces arrive in bursts.
  [[nodiscard]] Clock::duration pace() const { return timed_ == 0 ? Clock::duration() : busy_ / timed_; }
  [[nodiscard]] std::optional<Connection> connection() const;

  /// Takes in the operations that have ended. Throws if the server can't be joined.
  void advance();
  void assign(Assignment assignment);
  /// Cancels these. With `reads`, they all end at once, and the caller must wait for the operations that it gets there.
  void withdraw(const Filter& wanted, std::vector<Operation<void>>* reads = nullptr);
  [[nodiscard]] bool has_ended() const { return !ended_.empty(); }
  Assignments take_ended() { return std::exchange(ended_, {}); }

  bool dismissed = false;     ///< It gets no more pieces that others could send.
  TimePoint resting_until;    ///< Set for a server that is much slower than the others.
  std::size_t last_turn = 0;  ///< Orders sources that are equally loaded, so that small reads go round.

 private:
  struct OpenedRegion {
    Step<RemoteRegion> opening;
    std::optional<RemoteRegion> region;
    std::size_t users = 0;  // Among `active_`.
  };

  void join();
  void start_if_open(Assignments::iterator assignment);
  /// Null until the region is open. Throws if it can't be had here.
  const RemoteRegion* open(std::size_t index, Duration timeout);
  [[noreturn]] void fail_other_contents(std::string_view name) const;
  void take_outcome(Assignments::iterator assignment);
  void note_arrival(const Assignment& assignment);
  void end(Assignments::iterator assignment, std::optional<Error> error);
  void close_unused();

  const Contents& contents_;
  std::uint64_t server_id_;
  Waker waker_;
  Step<Connection> connecting_;
  Step<Folder> opening_folder_;
  Step<RemoteRegion> opening_region_;
  std::optional<Holding> holding_;
  std::vector<bool> has_;  // By region.
  std::map<std::size_t, OpenedRegion> opened_;

  Assignments active_;
  Assignments ended_;
  TransferWindow window_{3 * piece_size};
  std::size_t in_flight_ = 0;  // The bytes of `active_` that count against the window.
  Clock::duration busy_{};
  int timed_ = 0;
  TimePoint last_arrival_;
};

}  // namespace longarm::replica
