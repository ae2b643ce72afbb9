#pragma once

#include "fabric/fabric.hpp"
#include "fabric/tcp/dialer.hpp"
#include "fabric/tcp/poller.hpp"
#include "fabric/tcp/receiver.hpp"

namespace longarm::fabric::tcp {

/// A queue pair: a socket, and the sender and receiver that give its bytes meaning.
/// Set-up and teardown are in connection_setup.cpp, the data path in connection.cpp.
class Connection final : public QueuePair {
 public:
  /// Follow it with `connect` or `accept`.
  explicit Connection(const QueuePairConfig& config);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() override;

  void connect(const SocketAddress& address, const NetworkOptions& network, const QueuePairConfig& config,
               ConstBytes data);
  void accept(Socket socket, const Greeting& request, std::optional<ProbeTarget> probe_target,
              const QueuePairConfig& config, ConstBytes data);

  void start(std::uint32_t read_depth, bool peer_autonomous) override;
  void post(std::span<const Request> batch, bool confirm_writes) noexcept override;
  void post_receive(const Receive& receive) noexcept override;
  [[nodiscard]] std::uint64_t progress() const override { return sender_.progress() + receiver_.progress(); }
  [[nodiscard]] std::string handshake_state() const override {
    return close_reason_.detail.empty() ? QueuePair::handshake_state() : close_reason_.detail;
  }
  [[nodiscard]] ConstBytes peer_data() const override { return peer_data_; }
  [[nodiscard]] const CloseReason& close_reason() const override { return close_reason_; }

  // For the poller.

  /// Does a bounded amount of what the epoll `events` make possible. Returns the bytes that it moved.
  std::size_t take_turn(std::uint32_t events) noexcept;
  Poller::Timer& timer() { return timer_; }
  void on_timer(TimePoint now) noexcept;
  [[nodiscard]] bool is_running() const { return state_ == State::running; }
  /// A connection that is polled directly stays out of the epoll set, which spares the kernel a wake-up per packet.
  void set_polled_directly(bool directly) noexcept;

 private:
  enum class State : std::uint8_t { dialing, established, running, closed };

  /// Runs a step, closes the connection if that throws, and leaves keys and epoll set in order.
  template <class Step>
  void guarded(Step&& step) noexcept {
    try {
      step();
      if (state_ == State::running) watch(polled_directly_ ? 0 : EPOLLIN | (wants_to_send() ? EPOLLOUT : 0U));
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
  std::size_t transmit();
  [[nodiscard]] bool wants_to_send() const {
    return sender_.has_output() && !peer_gone_ && (active_ || receiver_.has_seen_frame());
  }
  void note_traffic();
  void check_on_peer(TimePoint now);

  void follow(Dialer::Step step);
  void take_reply(Greeting reply);

  void close_for_exception() noexcept;
  void close_for_errno(int error);
  void close(CloseReason::Cause cause, std::string detail);
  void stop() noexcept;

  Poller& poller_;
  Stream stream_;
  Sender sender_;
  Receiver receiver_;
  Socket socket_;
  Poller::Timer timer_;

  State state_ = State::dialing;
  bool active_ = false;
  bool polled_directly_ = false;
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
