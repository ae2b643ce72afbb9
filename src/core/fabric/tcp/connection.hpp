#pragma once

#include "fabric/fabric.hpp"
#include "fabric/tcp/dialer.hpp"
#include "fabric/tcp/poller.hpp"
#include "fabric/tcp/receiver.hpp"
#include "fabric/tcp/rings.hpp"

namespace longarm::fabric::tcp {

/// A queue pair: a socket, and the sender and receiver that give its bytes meaning.
/// Set-up and teardown are in connection_setup.cpp, the data path in connection.cpp and connection_rings.cpp.
class Connection final : public QueuePair {
 public:
  /// Follow it with `connect` or `accept`.
  explicit Connection(const QueuePairConfig& config);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  void connect(const SocketAddress& address, const std::optional<SocketAddress>& source, const NetworkOptions& network,
               const QueuePairConfig& config, ConstBytes data);
  void accept(Socket socket, const MpaFrame& request, std::optional<ProbeTarget> probe_target,
              const QueuePairConfig& config, ConstBytes data);

  void start(std::uint32_t read_depth, bool peer_autonomous) override;
  void post(std::span<const WorkRequest> batch, bool confirm_writes) noexcept override;
  void post_receive(const Receive& receive) noexcept override;
  void add_rings(Mapping memory) noexcept override;
  [[nodiscard]] std::uint64_t progress() const override { return sender_.progress() + receiver_.progress(); }
  [[nodiscard]] std::uint64_t served_bytes() const override { return sender_.served_bytes(); }
  [[nodiscard]] std::uint64_t backlog() const override { return socket_.backlog(); }
  [[nodiscard]] std::string handshake_state() const override {
    return close_reason_.detail.empty() ? QueuePair::handshake_state() : close_reason_.detail;
  }
  [[nodiscard]] ConstBytes peer_data() const override { return peer_data_; }
  [[nodiscard]] const CloseReason& close_reason() const override { return close_reason_; }

  // For the poller.

  /// Does a bounded amount of what the epoll `events` make possible, or with none, of what its rings do.
  /// Returns the bytes that it moved.
  std::size_t take_turn(std::uint32_t events) noexcept;
  Poller::Timer& timer() { return timer_; }
  void on_timer(TimePoint now) noexcept;
  [[nodiscard]] bool may_be_polled_directly() const { return state_ == State::running && !rings_; }
  /// A connection that is polled directly stays out of the epoll set, which spares the kernel a wake-up per packet.
  void set_polled_directly(bool directly) noexcept;
  /// These three need rings.
  [[nodiscard]] bool spin_for_input() const { return rings_->spin_for_input(); }
  [[nodiscard]] bool has_ring_work() noexcept { return rings_->has_input() || (wants_to_send() && can_send_by_ring()); }
  /// Asks the peer for a doorbell. Returns false if there is work already.
  [[nodiscard]] bool doze() noexcept;
  void note_asleep() { awake_ = false; }

 private:
  /// Room for the trailers and headers of a run, and perhaps a whole control message.
  static constexpr std::size_t bulk_lookahead = 384;

  enum class State : std::uint8_t { dialing, established, running, closed };

  /// Runs a step, closes the connection if that throws, and leaves keys and epoll set in order.
  template <class Step>
  void guarded(Step&& step) noexcept {
    try {
      step();
      if (state_ == State::running && rings_) {
        tend_rings();
        if (!awake_ && !doze()) rouse();
      }
      if (state_ == State::running) watch(polled_directly_ ? 0 : EPOLLIN | (waits_for_socket() ? EPOLLOUT : 0U));
    } catch (...) {
      close_for_exception();
    }
    stream_.keys.let_go();
  }
  void watch(std::uint32_t events) {
    if (events != watched_) change_watch(events);
  }
  void change_watch(std::uint32_t events);

  std::size_t receive();
  std::size_t receive_encrypted(Tls& tls);
  void note_receive_error(ssize_t result);
  void take_in(std::size_t count, Bytes landing, Bytes scratch);
  std::size_t transmit();
  [[nodiscard]] bool waits_for_socket() const { return wants_to_send() && !uses_rings(); }
  [[nodiscard]] bool wants_to_send() const {
    return (sender_.has_output() || socket_.unsent() != 0) && !peer_gone_ && (active_ || receiver_.has_seen_frame());
  }
  void note_traffic();
  void note_input() {
    heard_ = true;
    note_traffic();
  }
  void check_on_peer(TimePoint now);

  [[nodiscard]] bool uses_rings() const { return rings_ && rings_->sending(); }
  /// Moves this end's stream to its ring when that is due, and rings the doorbell if that is.
  void tend_rings();
  /// Has the poller spin on its rings.
  void rouse() {
    if (std::exchange(awake_, true)) return;
    rings_->wake();
    poller_.spin_on(*this);
  }
  /// How many of `count` bytes from the socket belong to the stream.
  std::size_t without_doorbells(std::size_t count);
  std::size_t receive_by_ring(bool socket_is_ready);
  std::size_t transmit_by_ring();
  bool can_send_by_ring() noexcept;

  void follow(Dialer::Step step);
  void take_reply(MpaFrame reply);

  void close_for_exception() noexcept;
  void close_for_errno(int error);
  void close(CloseReason::Cause cause, std::string detail);
  void stop() noexcept;

  Poller& poller_;
  Stream stream_;
  Sender sender_;
  Receiver receiver_;
  Socket socket_;
  std::unique_ptr<Rings> rings_;
  std::uint64_t socket_bytes_sent_ = 0;  ///< These two count from the end of the handshake.
  std::uint64_t socket_bytes_received_ = 0;
  Poller::Timer timer_;

  State state_ = State::dialing;
  bool active_ = false;
  bool polled_directly_ = false;
  bool awake_ = false;       ///< The poller spins on its rings.
  bool peer_gone_ = false;   ///< Sending has failed, but what the peer sent before it left is still to be read.
  bool heard_ = false;       ///< Since the last check on the peer.
  bool suspected_ = false;   ///< The last check found it silent.
  std::uint8_t nudges_ = 0;  ///< Empty writes still to send to a device that has not yet spoken.
  std::uint32_t watched_ = 0;
  std::uint32_t peer_read_depth_ = max_read_depth;
  TimePoint ready_by_ = never;  ///< When a peer that promised a first frame has failed to send it.

  std::unique_ptr<Dialer> dialer_;
  std::vector<std::byte> peer_data_;
  CloseReason close_reason_;
};

}  // namespace longarm::fabric::tcp
