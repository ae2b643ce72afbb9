#pragma once

#include "client/connect/dialer.hpp"
#include "client/gpu/piece_quota.hpp"
#include "client/open_folder.hpp"
#include "client/request/request_queue.hpp"
#include "client/transfer/transfer_memory.hpp"
#include "client/transfer/transfer_queue.hpp"

namespace longarm::detail {

class RingSetup;
class Striper;

/// What is behind a Connection: one queue pair after another to the same target, and the deadlines of its tasks.
class Peer final : public ListHook, public std::enable_shared_from_this<Peer>, queues::ChannelOwner {
 public:
  Peer(Scheduler& scheduler, Network& network, TransferMemory& memory, ConnectTarget target);
  ~Peer();

  [[nodiscard]] Scheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] Network& network() const { return network_; }
  [[nodiscard]] TransferMemory& memory() const { return memory_; }
  [[nodiscard]] const std::string& name() const { return target_.name(); }
  [[nodiscard]] ConnectionInfo info() const;
  [[nodiscard]] std::uint64_t max_payload() const { return info_.max_payload; }
  /// Only while it is connected.
  [[nodiscard]] queues::Channel& channel() const { return *channel_; }
  /// Null unless it is connected.
  [[nodiscard]] memory::Domain* domain() const { return channel_ ? &channel_->shared_queues().domain() : nullptr; }

  /// Of the latest queue pair, or 0.
  [[nodiscard]] std::uint64_t connection_id() const { return connection_id_; }
  [[nodiscard]] Clock::duration round_trip() const { return round_trip_; }
  [[nodiscard]] bool is_closed() const { return closed_; }

  /// Why no region of this server can be had by `local`. Empty if one may.
  std::string why_not_local;
  /// Second connections, by server ID, for GPU regions that the server's card can't reach. They close with this one.
  std::map<std::uint64_t, std::shared_ptr<Peer>> by_tcp;

  TransferQueue& transfers() { return transfers_; }
  RequestQueue& requests() { return requests_; }
  IntrusiveList<OpenRegion>& regions() { return regions_; }
  IntrusiveList<OpenFolder>& folders() { return folders_; }
  PieceQuota& gpu_pieces() { return gpu_pieces_; }
  IntrusiveList<Task>& gpu_calls() { return gpu_calls_; }

  /// Only while it is connected.
  void send(ControlRequest control) {
    requests_.add(std::move(control));
    channel_->schedule();
  }
  /// A connection that goes on making calls is worth its rings.
  void note_call() {
    if (--calls_until_rings_ == 0) [[unlikely]]
      ask_for_rings();
  }
  /// Unless it has them, or can't.
  void ask_for_rings();

  /// False once it is known that no transfer is to be spread over links.
  [[nodiscard]] bool may_stripe() const { return may_stripe_; }
  /// What to give a transfer of this size to, or null if this connection is to carry it alone.
  Striper* striper_for(std::uint64_t bytes) {
    return may_stripe_ && bytes >= least_striped ? consider_striping(bytes) : nullptr;
  }
  /// Other addresses of the present server, to reconnect at.
  void set_other_addresses(std::vector<SocketAddress> addresses) {
    target_.other_addresses = {info_.server_id, std::move(addresses)};
  }
  /// Has the server drop these connections, and posts no transfer, call or atomic until it has. So no write that
  /// was left on them can land after what follows here.
  void fence(const std::vector<std::uint64_t>& connection_ids);
  [[nodiscard]] bool awaits_fence() const { return !unfenced_.empty(); }

  void start_connect(PeerTask& task);
  /// Throws `closed`.
  void check_open() const {
    if (closed_) throw closed_error("connection");
  }
  /// Makes a request, from this peer and `args`, and queues it.
  template <class T, class... Args>
  T& start_request(Args&&... args) {
    check_open();
    T& request = scheduler_.make<T>(*this, std::forward<Args>(args)...);
    requests_.add(request);
    started(request);
    return request;
  }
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
  void schedule_if_connected() {
    if (channel_) channel_->schedule();
  }
  void watch_until(TimePoint deadline) { watchdog_.set_no_later_than(deadline); }
  /// Ends every task with `why`, and closes the regions and folders, for good.
  void close(const Error& why);
  /// A copy, for steps that move tasks between the lists. It allocates, so it is not for the data path.
  [[nodiscard]] std::vector<PeerTask*> tasks() const;

 private:
  static constexpr int samples_per_timeout = 16;
  static constexpr std::uint64_t least_striped = 256_KiB;

  void on_message(ConstBytes message) override;
  void on_batch(std::uint64_t batches_done) noexcept override;
  bool pump() override;
  void on_closed() override;

  void watch(const PeerTask& task) {
    // Looking often shows the connection's progress, and the times when nobody ran the client.
    watchdog_.set_no_later_than(deadline_after(task.started, task.timeout / samples_per_timeout));
  }
  void dial();
  void on_dialed(Result<Established> outcome);
  void reset(const Error& why);
  void check_deadlines();
  void forgive_absence(TimePoint now);
  [[nodiscard]] std::uint64_t progress() const { return channel_->progress() + channel_->served_bytes(); }
  [[nodiscard]] TimePoint next_check(TimePoint now) const;
  void expire(TimePoint now);
  [[nodiscard]] TimePoint due(const PeerTask& task) const;
  [[nodiscard]] Error expiry(const PeerTask& task, TimePoint now) const;
  void for_each_task(const auto& visit) const {
    for (PeerTask& task : connecting_) visit(task);
    for (const auto* list : transfers_.lists())
      for (PeerTask& task : *list) visit(task);
    for (const auto* list : requests_.lists())
      for (PeerTask& task : *list) visit(task);
  }
  [[nodiscard]] const PeerTask* any_task() const;
  void fit_window();
  Striper* consider_striping(std::uint64_t bytes);
  void send_fence();

  Scheduler& scheduler_;
  Network& network_;
  TransferMemory& memory_;
  ConnectTarget target_;
  ConnectionInfo info_;
  std::uint64_t connection_id_ = 0;  // Of the latest queue pair, which the next one names as its predecessor.

  bool closed_ = false;
  Clock::duration round_trip_{};  // What the window was last fitted to.

  IntrusiveList<PeerTask> connecting_;
  TransferQueue transfers_;
  RequestQueue requests_;
  IntrusiveList<OpenRegion> regions_;
  IntrusiveList<OpenFolder> folders_;
  PieceQuota gpu_pieces_;
  IntrusiveList<Task> gpu_calls_;

  std::uint64_t calls_until_rings_ = 0;  // From 0 it wraps, and so never gets there.
  std::uint64_t calls_between_tries_ = 0;
  std::unique_ptr<RingSetup> ring_setup_;
  bool may_stripe_;
  std::uint64_t large_bytes_ = 0;
  std::shared_ptr<Striper> striper_;
  std::vector<std::uint64_t> unfenced_;

  loop::Timer watchdog_;
  std::uint64_t progress_seen_ = 0;
  std::uint64_t backlog_seen_ = 0;
  TimePoint last_progress_;
  TimePoint dialing_since_;

  std::unique_ptr<Dialer> dialer_;
  DeviceQueues* queues_ = nullptr;
  std::unique_ptr<queues::Channel> channel_;
};

inline PeerTask::PeerTask(Peer& its_peer, Kind its_kind, const std::optional<Duration>& its_timeout)
    : Task(its_peer.scheduler()),
      peer(&its_peer),
      kind(its_kind),
      timeout(its_timeout.value_or(its_peer.network().options().timeout)),
      started(scheduler().start_of(timeout)) {}

}  // namespace longarm::detail
