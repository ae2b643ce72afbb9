#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "fabric/downcast.hpp"
#include "fabric/tcp/connection.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::chrono::seconds ready_timeout(5);

StreamId new_stream_id() {
  static std::atomic<StreamId> last{0};
  return ++last;
}

}  // namespace

Connection::Connection(const QueuePairConfig& config)
    : poller_(downcast<Poller>(*config.completions)),
      stream_{.id = new_stream_id(),
              .owner = config.owner,
              .keys = poller_.keys(),
              .events = poller_.events(),
              .stash = poller_.stash()},
      sender_(stream_),
      receiver_(stream_, sender_,
                config.shared_receives != nullptr ? &downcast<ReceiveStack>(*config.shared_receives) : nullptr),
      timer_(*this) {
  if (const auto depth = std::max(config.initiator_depth, config.responder_depth); depth > max_read_depth) {
    fail(Errc::device_limit, "a read depth of {} is more than the {} that tcp gives", depth, max_read_depth);
  }
  for (const Receive& receive : config.receives) receiver_.post(receive);
}

Connection::~Connection() {
  stop();
  poller_.drop_events(stream_.id, receiver_.uses_shared_receives());
}

void Connection::connect(const SocketAddress& address, const std::optional<SocketAddress>& source,
                         const NetworkOptions& network, const QueuePairConfig& config, ConstBytes data) {
  active_ = true;
  dialer_ = std::make_unique<Dialer>(address, source, network.traffic_class, config.encrypt_with,
                                     MpaFrame{.crc = network.crc,
                                              .reads_served = config.responder_depth,
                                              .reads_issued = config.initiator_depth,
                                              .data = {data.begin(), data.end()}});
  follow(dialer_->dial(socket_, close_reason_));
  poller_.wake_if_needed();
}

void Connection::follow(Dialer::Step step) {
  if (step == Dialer::Step::redial) {
    watch(0);
    step = dialer_->dial(socket_, close_reason_);
  }
  if (step == Dialer::Step::answered) return take_reply(dialer_->reply());
  if (step == Dialer::Step::failed) return close(close_reason_.cause, close_reason_.detail);
  watch(step == Dialer::Step::await_writable ? EPOLLOUT : EPOLLIN);
}

void Connection::take_reply(MpaFrame reply) {
  peer_data_ = std::move(reply.data);
  if (reply.rejected) return close(CloseReason::Cause::refused, "the peer refused the connection");
  if (reply.markers) return close(CloseReason::Cause::foreign, "the peer wants MPA markers, which tcp doesn't send");

  stream_.crc = reply.crc || dialer_->request().crc;
  const std::uint32_t asked = reply.reads_issued == MpaFrame::unstated ? 0 : reply.reads_issued;
  if (asked > max_read_depth) terminate_for(Fault::read_depth);
  receiver_.set_read_depth(std::max(dialer_->request().reads_served, asked));
  peer_read_depth_ = reply.reads_served;
  sender_.set_probe_target(ProbeTarget::take_from(peer_data_, max_accept_data));

  watch(0);
  dialer_.reset();
  close_reason_ = {};
  close_reason_.detail.shrink_to_fit();
  state_ = State::established;
  stream_.report(Completion::Kind::established);
}

void Connection::accept(Socket socket, const MpaFrame& request, std::optional<ProbeTarget> probe_target,
                        const QueuePairConfig& config, ConstBytes data) {
  const MpaFrame reply = reply_to(request, config.responder_depth, config.initiator_depth, data);
  socket_ = std::move(socket);
  state_ = State::established;
  stream_.crc = reply.crc;
  peer_read_depth_ = request.reads_served;
  sender_.set_probe_target(probe_target);
  receiver_.set_read_depth(std::max(config.responder_depth, reply.ready_by_read ? 1U : 0U));
  if (reply.ready_by_send) receiver_.hide_first_send();
  if (reply.peer_to_peer) ready_by_ = Clock::now() + ready_timeout;

  // The socket's buffer is empty, so it takes all or nothing.
  const std::vector<std::byte> frame = encode(reply);
  const ssize_t sent = socket_.send(frame);
  if (sent != std::ssize(frame)) close_for_errno(sent < 0 ? static_cast<int>(-sent) : ENOBUFS);
  poller_.wake_if_needed();
}

void Connection::change_watch(std::uint32_t events) {
  if (events == 0) {
    poller_.epoll().remove(socket_.fd());
  } else if (watched_ == 0) {
    poller_.epoll().add(socket_.fd(), events, this);
  } else {
    poller_.epoll().change(socket_.fd(), events, this);
  }
  watched_ = events;
}

void Connection::close_for_exception() noexcept {
  try {
    throw;
  } catch (const Termination& termination) {
    const std::string cause = describe(termination.fault);
    if (termination.by_peer) return close(CloseReason::Cause::broken, "the peer ended the connection over " + cause);
    // Telling the peer why is a courtesy, so it gets one attempt.
    if (sender_.is_in_run()) return close(CloseReason::Cause::broken, "the peer was cut off for " + cause);
    std::vector<std::byte> last_frames = encode_terminate(termination, stream_.crc);
    const ConstBytes rest = sender_.rest();
    last_frames.insert(last_frames.begin(), rest.begin(), rest.end());
    if (uses_rings() && can_send_by_ring()) rings_->write({{{last_frames.data(), last_frames.size()}}});
    if (uses_rings() || socket_.send(last_frames) == std::ssize(last_frames)) socket_.finish_sending();
    close(CloseReason::Cause::broken, "the peer was cut off for " + cause);
  } catch (const std::exception& error) {
    close(state_ == State::dialing ? CloseReason::Cause::unreachable : CloseReason::Cause::broken, error.what());
  }
}

void Connection::close_for_errno(int error) {
  if (error == ECONNRESET || error == EPIPE) return close(CloseReason::Cause::left, "the peer closed the connection");
  if (error == EBADMSG) return close(CloseReason::Cause::broken, "its encrypted bytes were changed on the way");
  close(CloseReason::Cause::broken,
        error == ETIMEDOUT ? "the peer no longer answers" : lower_case(describe_errno(error)));
}

/// The socket stays until the destructor, which gives a Terminate time to leave.
void Connection::close(CloseReason::Cause cause, std::string detail) {
  if (state_ == State::closed) return;
  stop();
  close_reason_ = {cause, std::move(detail)};
  stream_.report(Completion::Kind::closed);
}

void Connection::stop() noexcept {
  state_ = State::closed;
  watch(0);
  poller_.forget(*this);
  receiver_.abandon();
}

}  // namespace longarm::fabric::tcp
