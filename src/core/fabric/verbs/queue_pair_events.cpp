// What the connection manager and the device report of a connection, and how it ends.
#include "base/error.hpp"
#include "fabric/verbs/queue_pair.hpp"

namespace longarm::fabric::verbs {
namespace {

// Reasons in an InfiniBand reject.
constexpr int reject_no_listener = 8;
constexpr int reject_by_consumer = 28;

}  // namespace

QueueMember::Outcome VerbsQueuePair::take_unusual(const ibv_wc& done, Completion& into) {
  const Purpose purpose = purpose_of(done);
  if (done.status != IBV_WC_SUCCESS) on_failed_work(done.status);
  if (done.status != IBV_WC_SUCCESS || purpose < Purpose::receive || state_ == State::closed) return Outcome::dropped;
  into = {Completion::Kind::received, static_cast<std::uint32_t>(done.wr_id), done.byte_len, owner_};
  if (state_ == State::failing) return Outcome::delivered;
  early_receives_.push_back({into, ticket_, purpose == Purpose::shared_receive});
  return Outcome::kept_for_later;
}

void VerbsQueuePair::on_event(CmEvent event) {
  using enum CloseReason::Cause;
  // A connection survives a bond's failover on some cards. Where it doesn't, the next request or probe fails.
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return;
  handshake_pending_ = false;
  const bool connecting = state_ == State::connecting;
  switch (event.type) {
    case RDMA_CM_EVENT_ESTABLISHED:
      if (connecting) on_established(std::move(event.data));
      if (passive_ && !iwarp_) note_life(queue_.probes().tick());
      return;
    case RDMA_CM_EVENT_REJECTED:
      return connecting ? on_refused(std::move(event)) : close(left, "the peer gave up connecting");
    case RDMA_CM_EVENT_DISCONNECTED:
      return close(connecting ? unreachable : left, "the peer closed the connection");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
      return queue_.break_down("the device was removed");
    case RDMA_CM_EVENT_UNREACHABLE:
      return close(broken, "the peer doesn't answer");
    default:
      // Soft-iWARP gives this one status for a stream that ends early and for one that holds something else.
      if (iwarp_ && event.status == -EINVAL) return close(broken, "the peer hung up, or doesn't speak iWARP");
      return close(broken, fmt::format("the handshake failed: {}",
                                       describe_errno(event.status < -1 ? -event.status : ECONNABORTED)));
  }
}

void VerbsQueuePair::on_refused(CmEvent event) {
  using enum CloseReason::Cause;
  if (iwarp_ || event.status == reject_by_consumer) {
    peer_data_ = std::move(event.data);
    close(refused, "the connection was refused");
  } else if (event.status == reject_no_listener) {
    close(refused, "nothing listens there for RDMA");
  } else {
    close(unreachable, fmt::format("the peer's connection manager rejected the request (reason {})", event.status));
  }
}

void VerbsQueuePair::on_established(std::vector<std::byte> data) {
  if (const auto mtu = iwarp_ ? std::nullopt : lower_mtu_in(data)) {
    endpoint_->completions->device->peer_mtus().set(SocketAddress(rdma_get_peer_addr(endpoint_->id.get())), *mtu);
    return close(
        CloseReason::Cause::unreachable,
        fmt::format("the peer's RDMA MTU is only {}, which later attempts use; give both interfaces the same MTU",
                    mtu_bytes(*mtu)));
  }
  leave_backlog();
  state_ = State::open;
  peer_data_ = std::move(data);
  if (iwarp_) peer_probe_target_ = ProbeTarget::take_from(peer_data_, max_accept_data);
  shorten_rnr_timer();
  heard_at_ = queue_.probes().tick();
  queue_.probes().start_ticking();
  queue_.report({.completion = {.kind = Completion::Kind::established, .owner = owner_}, .ticket = ticket_});
  for (const auto& early : std::exchange(early_receives_, {})) queue_.report(early);
}

void VerbsQueuePair::on_connect_failed(int number) {
  handshake_pending_ = false;
  if (number == ECONNREFUSED) return close(CloseReason::Cause::refused, "nothing listens there for RDMA");
  close(CloseReason::Cause::unreachable, describe_errno(number));
}

// While connecting, the connection manager's event follows, and says more.
void VerbsQueuePair::on_failed_work(ibv_wc_status status) {
  if (state_ == State::connecting) return;
  if (status == IBV_WC_WR_FLUSH_ERR && iwarp_) return on_stream_ended();
  if (status == IBV_WC_RETRY_EXC_ERR) return on_fault("the peer no longer answers");
  on_fault(status == IBV_WC_WR_FLUSH_ERR ? "the device stopped the connection" : core.ibv_wc_status_str(status));
}

void VerbsQueuePair::on_failed_post(int result) noexcept {
  const int number = result < 0 ? errno : result;
  if (iwarp_ && number == ENOTCONN && state_ != State::connecting) return on_stream_ended();
  close(CloseReason::Cause::broken, fmt::format("the device refused a request: {}", describe_errno(number)));
}

void VerbsQueuePair::on_fault(std::string_view detail) {
  if (state_ != State::connecting) close(CloseReason::Cause::broken, std::string(detail));
}

void VerbsQueuePair::on_stream_ended() {
  if (state_ != State::open) return;
  state_ = State::failing;
  heard_at_ = queue_.probes().tick();
}

void VerbsQueuePair::close(CloseReason::Cause cause, std::string detail) {
  if (state_ == State::closed) return;
  if (state_ == State::connecting && cause == CloseReason::Cause::broken) cause = CloseReason::Cause::unreachable;
  leave_backlog();
  state_ = State::closed;
  close_reason_ = {cause, std::move(detail)};
  queue_.report({.completion = {.kind = Completion::Kind::closed, .owner = owner_}, .ticket = ticket_});
}

}  // namespace longarm::fabric::verbs
