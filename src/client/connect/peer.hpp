#pragma once

#include "client/connect/dialer.hpp"
#include "client/request/request_queue.hpp"
#include "client/transfer/transfer.hpp"

namespace longarm::detail {

/// What is behind a Connection: one queue pair after another to the same target, and the deadlines of its tasks.
class Peer final : public ListHook, public std::enable_shared_from_this<Peer>, link::ChannelOwner {
 public:
  Peer(Engine& engine, Target target);
  ~Peer();

  [[nodiscard]] Engine& engine() const { return engine_; }
  [[nodiscard]] const std::string& name() const { return target_.name(); }
  [[nodiscard]] ConnectionInfo info() const;
  [[nodiscard]] std::uint64_t max_payload() const { return info_.max_payload; }
  /// Only while it is connected.
  [[nodiscard]] link::Channel& channel() const { return *channel_; }

  /// How many queue pairs it has lost, and, if any, why it lost the last.
  [[nodiscard]] std::uint64_t resets() const { return resets_; }
  [[nodiscard]] const Error& last_loss() const { return *last_loss_; }

  TransferQueue& transfers() { return transfers_; }
  RequestQueue& requests() { return requests_; }
  IntrusiveList<OpenRegion>& regions() { return regions_; }

  void start_connect(PeerTask& task);
  /// For a task that has just been queued.
  void started(const PeerTask& task) {
    watch(task);
    schedule();
  }
  /// For a transfer that has just been posted, whole, past the queue.
  void adopt(Transfer& transfer, std::uint64_t batch) {
    transfer.last_batch = batch;
    transfers_.add_posted(transfer);
    watch(transfer);
  }
  /// Has queued work posted soon, connecting first if need be.
  void schedule() { channel_ ? channel_->schedule() : dial(); }
  void watch_until(TimePoint deadline) { watchdog_.set_no_later_than(deadline); }
  /// Ends everything, for good.
  void shut_down(const Error& why);

 private:
  static constexpr int samples_per_timeout = 16;
  static constexpr std::size_t list_count =
      1 + std::tuple_size_v<TransferQueue::Lists> + std::tuple_size_v<RequestQueue::Lists>;

  void on_message(ConstBytes message) override;
  void on_batch(std::uint64_t batches_done) noexcept override;
  bool pump() override;
  void on_closed() override;

  void watch(const PeerTask& task) {
    // A transfer's timeout needs the connection's progress to be sampled.
    watchdog_.set_no_later_than(deadline_after(task.started, task.timeout / samples_per_timeout));
  }
  void dial();
  void on_dialed(Result<Established> outcome);
  void reset(const Error& why);
  void check_deadlines();
  [[nodiscard]] TimePoint next_check(TimePoint now) const;
  void expire(TimePoint now);
  [[nodiscard]] TimePoint due(const PeerTask& task) const;
  [[nodiscard]] Error expiry(const PeerTask& task, TimePoint now) const;
  [[nodiscard]] std::array<const IntrusiveList<Task>*, list_count> task_lists() const;
  /// A copy, for steps that move tasks between the lists. It allocates, so it is only for when something has failed.
  [[nodiscard]] std::vector<PeerTask*> tasks() const;
  [[nodiscard]] const PeerTask* any_task() const;

  Engine& engine_;
  Target target_;
  ConnectionInfo info_;
  std::uint64_t connection_id_ = 0;  // Of the latest queue pair, which the next one names as its predecessor.

  std::uint64_t resets_ = 0;
  std::optional<Error> last_loss_;

  IntrusiveList<Task> connecting_;
  TransferQueue transfers_;
  RequestQueue requests_;
  IntrusiveList<OpenRegion> regions_;

  loop::Timer watchdog_;
  std::uint64_t progress_seen_ = 0;
  TimePoint last_progress_;
  TimePoint dialing_since_;

  std::unique_ptr<Dialer> dialer_;
  DeviceQueues* queues_ = nullptr;
  std::unique_ptr<link::Channel> channel_;
};

}  // namespace longarm::detail
