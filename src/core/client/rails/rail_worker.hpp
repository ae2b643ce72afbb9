#pragma once

#include "client/connect/peer.hpp"
#include "client/rails/stripe_queue.hpp"

namespace longarm::detail {

/// Takes stripes from a queue, and carries them over one connection as ordinary transfers.
/// It runs inside the loop of that connection's client.
class RailWorker : public std::enable_shared_from_this<RailWorker>, protected TaskObserver {
 public:
  RailWorker(const RailWorker&) = delete;
  RailWorker& operator=(const RailWorker&) = delete;
  virtual ~RailWorker();

  /// For its rail. Any thread may call it, even after the worker has gone.
  [[nodiscard]] std::function<void()> waker();

 protected:
  explicit RailWorker(Scheduler& scheduler) : scheduler_(scheduler) {}

  /// Does what can be done now.
  virtual void advance() = 0;
  /// The job's region on this connection, or null if it isn't to be had now.
  virtual std::shared_ptr<OpenRegion> region_for(StripedJob& job) = 0;

  /// Hands the stripes that have ended back to the queue. Returns the error of one that blames the connection.
  std::optional<Error> collect(Peer& peer);
  /// Gives up the stripes of jobs that have been stopped.
  void stop_stripes();
  void take_stripes(Peer& peer);
  /// Tells the queue, if that is news.
  void note_connection(const Peer* peer);

  /// Starts to connect, unless it is doing so.
  void dial(Peer& peer, Duration timeout);
  /// Forgets an attempt that has ended, and gives its error. With `now`, it ends one that hasn't.
  std::optional<Error> end_dialing(bool now);
  [[nodiscard]] bool is_dialing() const { return dialing_ != nullptr; }
  [[nodiscard]] bool has_stripes() const { return !stripes_.empty(); }

  Scheduler& scheduler_;
  std::shared_ptr<StripeQueue> queue_;
  std::shared_ptr<Rail> rail_;
  std::function<void()> wake_;

 private:
  struct Carried {
    Stripe stripe;
    Task* transfer;
  };

  void on_task_ended() final { wake_(); }

  std::list<Carried> stripes_;
  Task* dialing_ = nullptr;
  std::uint64_t noted_connection_ = 0;
};

}  // namespace longarm::detail
