#pragma once

#include "fabric/fabric.hpp"
#include "fabric/verbs/completion_queue.hpp"

namespace longarm::fabric::verbs {

/// A connection's objects in the kernel, shared with the helper thread that connects it.
/// The id goes first: until then an iWARP id holds its queue pair, and its events make librdmacm touch it.
struct Endpoint {
  std::shared_ptr<QueueHandles> completions;
  std::shared_ptr<VerbsReceiveQueue::Handles> receives;
  OwnedQp qp;
  CmId id;
  std::atomic<bool> abandoned = false;
};

class VerbsQueuePair final : public QueuePair, private QueueMember {
 public:
  /// Takes the id, unless it throws. `connect` or `accept` comes next.
  VerbsQueuePair(CmId& id, const QueuePairConfig& config);
  VerbsQueuePair(const VerbsQueuePair&) = delete;
  VerbsQueuePair& operator=(const VerbsQueuePair&) = delete;
  ~VerbsQueuePair() override;

  void connect(const QueuePairConfig& config, ConstBytes data, std::shared_ptr<ThreadPool> helpers);
  void accept(const QueuePairConfig& config, ConstBytes data, const CmEvent& request,
              std::optional<ProbeTarget> peer_probe_target);

  void start(std::uint32_t read_depth, bool peer_autonomous) override;
  void post(std::span<const WorkRequest> batch, bool confirm_writes) noexcept override;
  void post_receive(const Receive& receive) noexcept override;
  [[nodiscard]] std::uint64_t progress() const override { return batches_done_ + parts_done_; }
  [[nodiscard]] ConstBytes peer_data() const override { return peer_data_; }
  [[nodiscard]] const CloseReason& close_reason() const override { return close_reason_; }

 private:
  enum class Probe : std::uint8_t { none, due, posted };

  // queue_pair.cpp
  void start_handshake() override;
  void dial(rdma_conn_param offer, const std::vector<std::byte>& data, ThreadPool& helpers);
  void leave_backlog();
  void shorten_rnr_timer() const;
  [[nodiscard]] std::vector<std::byte> private_data(ConstBytes data, std::size_t most_data) const;

  // queue_pair_events.cpp
  Outcome take_unusual(const ibv_wc& done, Completion& into) override;
  void on_event(CmEvent event) override;
  void on_refused(CmEvent event);
  void on_established(std::vector<std::byte> data);
  void on_connect_failed(int number) override;
  void on_failed_work(ibv_wc_status status);
  void on_failed_post(int result) noexcept;
  void on_fault(std::string_view detail) override;
  void on_stream_ended();
  void close(CloseReason::Cause cause, std::string detail) override;

  // posting.cpp
  void post_chain(std::span<const WorkRequest> batch, bool confirm_writes) noexcept;
  void aim_at_nothing(ibv_send_wr& request, ibv_wr_opcode opcode) const;
  void post_empty(ibv_wr_opcode opcode, Purpose purpose);

  // liveness.cpp
  void on_tick() override;
  void send_probe() override;
  void send_nudge(TimePoint now) override;
  void on_own_work_done(Purpose purpose, const ibv_wc& done) override;
  [[nodiscard]] bool takes_silence_for_death() const;

  VerbsCompletionQueue& queue_;
  ibv_qp* qp_ = nullptr;
  bool iwarp_;
  /// Requests from this length on give a completion of their own.
  std::uint32_t signal_from_;
  std::uint64_t batches_posted_ = 0;

  std::uint32_t probed_at_ = 0;  ///< In ticks.
  Probe probe_ = Probe::none;
  bool nudge_posted_ = false;
  bool started_ = false;
  bool passive_ = false;
  bool peer_autonomous_ = true;
  bool handshake_pending_ = false;
  std::chrono::milliseconds nudge_wait_{};

  std::shared_ptr<ConnectThrottle::Backlog> backlog_;  ///< Set from `connect` until the handshake ends.
  std::function<void()> dial_;                         ///< Set while it waits in that backlog.
  std::optional<ProbeTarget> peer_probe_target_;
  std::vector<Ready> early_receives_;  ///< Those that completed before `established`.
  std::vector<std::byte> peer_data_;
  CloseReason close_reason_;
  std::shared_ptr<Endpoint> endpoint_;
};

}  // namespace longarm::fabric::verbs
