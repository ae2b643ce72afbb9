// A connection's life: making it, hearing of its end, and tearing it down.
#include "fabric/verbs/queue_pair.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"

namespace longarm::fabric::verbs {
namespace {

// Seven tries of 4.096 us * 2^17 give up on a dead peer after 3.8 s. To Soft-RoCE, a count of 7 means for ever.
constexpr std::uint8_t ack_timeout_exponent = 17;
constexpr std::uint8_t transport_retries = 6;
constexpr std::uint8_t rnr_retries_for_ever = 7;
constexpr std::uint8_t rnr_timer_640_us = 12;

// Reasons in an InfiniBand reject.
constexpr int reject_no_listener = 8;
constexpr int reject_by_consumer = 28;

rdma_conn_param connection_offer(const QueuePairConfig& config, ConstBytes data) {
  rdma_conn_param offer{};
  offer.private_data = data.data();
  offer.private_data_len = static_cast<std::uint8_t>(data.size());
  offer.initiator_depth = static_cast<std::uint8_t>(config.initiator_depth);
  offer.responder_resources = static_cast<std::uint8_t>(config.responder_depth);
  offer.retry_count = transport_retries;
  offer.rnr_retry_count = rnr_retries_for_ever;
  return offer;
}

/// After a failed `rdma_create_qp`: the connection manager has no settings for a request that was withdrawn.
bool peer_gave_up(const CmId& id) {
  ibv_qp_attr settings{};
  settings.qp_state = IBV_QPS_INIT;
  int mask = 0;
  return errno == EINVAL && rdma_init_qp_attr(id.get(), &settings, &mask) != 0;
}

}  // namespace

void set_ack_timeout(const CmId& id) {
  std::uint8_t exponent = ack_timeout_exponent;
  if (is_iwarp(*id->verbs)) return;
  if (rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent, sizeof exponent) != 0) {
    log(LogLevel::debug, "cannot set the ACK timeout: errno {}", errno);
  }
}

// Soft-iWARP lends an unsignalled request's whole pages to TCP, which reads them after later requests have completed.
// Elsewhere, a completion for each long request is only there to show progress.
VerbsQueuePair::VerbsQueuePair(CmId& id, const QueuePairConfig& config)
    : queue_(static_cast<VerbsCompletionQueue&>(*config.completions)),
      owner_(config.owner),
      iwarp_(is_iwarp(*id->verbs)),
      signal_from_(static_cast<std::uint32_t>(iwarp_ ? page_size() : 1_MiB)),
      trust_sends_until_(iwarp_ ? 0 : UINT64_MAX),
      endpoint_(std::make_shared<Endpoint>()) {
  queue_.make_room_for(config.send_slots);
  endpoint_->completions = queue_.handles();
  const VerbsDevice& device = *endpoint_->completions->device;

  ibv_qp_init_attr wanted{};
  wanted.qp_type = IBV_QPT_RC;
  wanted.send_cq = wanted.recv_cq = queue_.cq_;
  wanted.cap.max_send_wr = config.send_slots + own_send_slots;
  wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 1;
  wanted.cap.max_inline_data = device.capabilities().max_inline;
  if (config.shared_receives != nullptr) {
    endpoint_->receives = static_cast<VerbsReceiveQueue*>(config.shared_receives)->handles();
    wanted.srq = endpoint_->receives->srq.get();
  } else {
    wanted.cap.max_recv_wr = std::max(config.receive_slots, 1U);
  }

  id->context = nullptr;
  id.move_to(queue_.events_);
  const bool attached = rdma_create_qp(id.get(), device.domain(), &wanted) == 0;
  // One whose peer has already given up is made all the same, to report that in the usual way.
  qp_ = attached || !peer_gave_up(id) ? id->qp : ibv_create_qp(device.domain(), &wanted);
  if (qp_ == nullptr) {
    throw queue_error(*device.context(), fmt::format("a queue pair of {} send slots", config.send_slots),
                      config.send_slots * 512ULL + 2 * page_size());
  }
  endpoint_->qp.reset(qp_);
  endpoint_->id = std::move(id);
  ticket_ = queue_.enrol(*this, qp_->qp_num);
  endpoint_->id->context = qp_->qp_context = reinterpret_cast<void*>(ticket_);
  if (!attached) close(CloseReason::Cause::left, "the peer gave up connecting");
  if (config.shared_receives == nullptr) {
    for (const Receive& receive : config.receives) post_receive(receive);
  }
}

VerbsQueuePair::~VerbsQueuePair() {
  leave_line();
  queue_.withdraw(ticket_);
  queue_.own_entries_free_ += (probe_ == Probe::posted ? 1 : 0) + (nudge_posted_ ? 1 : 0);
  for (const auto& early : early_receives_) queue_.report(early);

  // This stops the device, whenever the queue pair itself goes. Some providers then erase its completions,
  // those of shared receives included, and others leave them to take room: so drain on both sides.
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  if (const int code = ibv_modify_qp(qp_, &failed, IBV_QP_STATE)) {
    log(LogLevel::debug, "cannot stop a queue pair: errno {}", code);
  }
  queue_.drain();
  if (iwarp_ && !passive_ && handshake_pending_) {
    endpoint_->abandoned = true;
    queue_.abandoned_.emplace(ticket_, std::move(endpoint_));
  }
  endpoint_.reset();
  queue_.drain();
}

void VerbsQueuePair::connect(const QueuePairConfig& config, ConstBytes data, std::shared_ptr<HelperThreads> helpers) {
  if (state_ == State::closed) return;
  std::vector<std::byte> whole = private_data(data, max_connect_data);
  const rdma_conn_param offer = connection_offer(config, whole);
  on_turn_ = [this, offer, whole, helpers] { dial(offer, whole, *helpers); };
  const auto line = line_ = queue_.line_for(SocketAddress(rdma_get_peer_addr(endpoint_->id.get())));
  line->waiting.push_back(ticket_);
  queue_.advance(*line);
}

void VerbsQueuePair::take_turn() {
  if (!line_) return;
  ++line_->under_way;
  try {
    std::exchange(on_turn_, nullptr)();
  } catch (const Error& error) {
    close(CloseReason::Cause::unreachable, error.what());
  }
}

void VerbsQueuePair::leave_line() {
  const auto line = std::exchange(line_, nullptr);
  if (!line || std::exchange(on_turn_, nullptr)) return;
  --line->under_way;
  if (!line->waiting.empty()) queue_.mailbox_->wakeup().signal();
}

void VerbsQueuePair::dial(rdma_conn_param offer, const std::vector<std::byte>& data, HelperThreads& helpers) {
  offer.private_data = data.data();
  if (iwarp_) {
    // Soft-iWARP makes its TCP connection inside the call.
    helpers.run([endpoint = endpoint_, mailbox = queue_.mailbox_, ticket = ticket_, offer, data]() mutable {
      offer.private_data = data.data();
      errno = ECANCELED;
      if (!endpoint->abandoned && rdma_connect(endpoint->id.get(), &offer) == 0) return;
      const int number = errno;
      endpoint.reset();
      mailbox->post({.kind = Notice::Kind::connect_failed, .ticket = ticket, .code = number});
    });
  } else if (rdma_connect(endpoint_->id.get(), &offer) != 0) {
    return on_connect_failed(errno);
  }
  handshake_pending_ = true;
}

void VerbsQueuePair::accept(const QueuePairConfig& config, ConstBytes data, const CmEvent& request,
                            std::optional<ProbeTarget> peer_landmark) {
  peer_landmark_ = peer_landmark;
  passive_ = handshake_pending_ = true;
  if (state_ == State::closed) return;
  state_ = State::open;
  const std::vector<std::byte> whole = private_data(data, max_accept_data);
  rdma_conn_param offer = connection_offer(config, whole);
  if (!iwarp_) {
    // The peer's queue pair takes its depths from this answer. iWARP drivers bargain by themselves.
    offer.initiator_depth = std::min(offer.initiator_depth, request.initiator_depth);
    offer.responder_resources = std::min(offer.responder_resources, request.responder_depth);
  }
  set_ack_timeout(endpoint_->id);
  if (rdma_accept(endpoint_->id.get(), &offer) != 0) {
    return close(CloseReason::Cause::broken,
                 fmt::format("the connection can't be accepted: {}", describe_errno(errno)));
  }
  shorten_rnr_timer();
  heard_at_ = queue_.tick_;
  queue_.start_ticking();
}

std::vector<std::byte> VerbsQueuePair::private_data(ConstBytes data, std::size_t most_data) const {
  const auto& probe_target = endpoint_->completions->device->probe_target();
  return probe_target ? probe_target->behind(data, most_data) : std::vector(data.begin(), data.end());
}

// The connection manager's own setting makes a sender that finds no receive wait for 655 ms.
void VerbsQueuePair::shorten_rnr_timer() const {
  if (iwarp_) return;
  ibv_qp_attr timer{};
  timer.min_rnr_timer = rnr_timer_640_us;
  if (const int code = ibv_modify_qp(qp_, &timer, IBV_QP_MIN_RNR_TIMER)) {
    log(LogLevel::debug, "cannot shorten the RNR timer: errno {}", code);
  }
}

void VerbsQueuePair::on_event(CmEvent event) {
  using enum CloseReason::Cause;
  if (event.type == RDMA_CM_EVENT_ADDR_CHANGE || event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT) return;
  handshake_pending_ = false;
  const bool connecting = state_ == State::connecting;
  switch (event.type) {
    case RDMA_CM_EVENT_ESTABLISHED:
      if (connecting) on_established(std::move(event.data));
      if (passive_ && !iwarp_) hear();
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
  leave_line();
  state_ = State::open;
  peer_data_ = std::move(data);
  if (iwarp_) peer_landmark_ = ProbeTarget::take_from(peer_data_, max_accept_data);
  shorten_rnr_timer();
  heard_at_ = queue_.tick_;
  queue_.start_ticking();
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
  on_fault(status == IBV_WC_WR_FLUSH_ERR ? "the device stopped the connection" : ibv_wc_status_str(status));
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
  heard_at_ = queue_.tick_;
}

void VerbsQueuePair::close(CloseReason::Cause cause, std::string detail) {
  if (state_ == State::closed) return;
  if (state_ == State::connecting && cause == CloseReason::Cause::broken) cause = CloseReason::Cause::unreachable;
  leave_line();
  state_ = State::closed;
  close_reason_ = {cause, std::move(detail)};
  queue_.report({.completion = {.kind = Completion::Kind::closed, .owner = owner_}, .ticket = ticket_});
}

}  // namespace longarm::fabric::verbs
