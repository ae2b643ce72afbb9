#pragma once

#include "client/connect/peer.hpp"
#include "client/rails/board.hpp"

namespace longarm::detail {

/// Takes shares from a board, and carries them over one connection as ordinary transfers.
/// It runs inside the loop of that connection's client.
class Carrier : public std::enable_shared_from_this<Carrier>, protected TaskObserver {
 public:
  Carrier(const Carrier&) = delete;
  Carrier& operator=(const Carrier&) = delete;
  virtual ~Carrier();

  /// For its seat. Any thread may call it, even after the carrier has gone.
  [[nodiscard]] std::function<void()> waker();

 protected:
  explicit Carrier(Scheduler& scheduler) : scheduler_(scheduler) {}

  /// Does what can be done now.
  virtual void advance() = 0;
  /// The job's region on this connection, or null if it isn't to be had now.
  virtual std::shared_ptr<OpenRegion> region_for(SpreadJob& job) = 0;

  /// Hands the shares that have ended back to the board. Returns the error of one that blames the connection.
  std::optional<Error> collect(Peer& peer);
  /// Gives up the shares of jobs that have been stopped.
  void stop_shares();
  void take_shares(Peer& peer);
  /// Tells the board, if that is news.
  void note_connection(const Peer* peer);

  /// Starts to connect, unless it is doing so.
  void dial(Peer& peer, Duration timeout);
  /// Forgets an attempt that has ended, and gives its error. With `now`, it ends one that hasn't.
  std::optional<Error> end_dialing(bool now);
  [[nodiscard]] bool is_dialing() const { return dialing_ != nullptr; }
  [[nodiscard]] bool has_shares() const { return !shares_.empty(); }

  Scheduler& scheduler_;
  std::shared_ptr<Board> board_;
  std::shared_ptr<Seat> seat_;
  std::function<void()> wake_;

 private:
  struct Carried {
    Share share;
    Task* transfer;
  };

  void on_task_ended() final { wake_(); }

  std::list<Carried> shares_;
  Task* dialing_ = nullptr;
  std::uint64_t noted_connection_ = 0;
};

}  // namespace longarm::detail
