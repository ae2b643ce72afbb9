// Making a connection, and tearing it down.
#include "fabric/verbs/queue_pair.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "fabric/downcast.hpp"

namespace longarm::fabric::verbs {
namespace {

// To Soft-RoCE, a count of 7 means for ever.
constexpr std::uint8_t transport_retries = 6;
constexpr std::uint8_t rnr_retries_for_ever = 7;
constexpr std::uint8_t rnr_timer_640_us = 12;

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
  return errno == EINVAL && core.rdma_init_qp_attr(id.get(), &settings, &mask) != 0;
}

}  // namespace

// Soft-iWARP lends an unsignalled request's whole pages to TCP, which reads them after later requests have completed.
// Elsewhere, a completion for each long request is only there to show progress.
VerbsQueuePair::VerbsQueuePair(CmId& id, const QueuePairConfig& config)
    : QueueMember(config.owner, !is_iwarp(*id->verbs)),
      queue_(downcast<VerbsCompletionQueue>(*config.completions)),
      iwarp_(is_iwarp(*id->verbs)),
      signal_from_(static_cast<std::uint32_t>(iwarp_ ? page_size() : 1_MiB)),
      endpoint_(std::make_shared<Endpoint>()) {
  queue_.make_room_for(config.send_slots);
  endpoint_->completions = queue_.handles();
  const VerbsDevice& device = *endpoint_->completions->device;

  ibv_qp_init_attr wanted{};
  wanted.qp_type = IBV_QPT_RC;
  wanted.send_cq = wanted.recv_cq = queue_.handles()->cq.get();
  wanted.cap.max_send_wr = config.send_slots + own_send_slots;
  wanted.cap.max_send_sge = wanted.cap.max_recv_sge = 1;
  wanted.cap.max_inline_data = device.capabilities().max_inline;
  if (config.shared_receives != nullptr) {
    endpoint_->receives = downcast<VerbsReceiveQueue>(*config.shared_receives).handles();
    wanted.srq = endpoint_->receives->srq.get();
  } else {
    wanted.cap.max_recv_wr = std::max(config.receive_slots, 1U);
  }

  id->context = nullptr;
  id.move_to(queue_.events());
  const bool attached = core.rdma_create_qp(id.get(), device.domain(), &wanted) == 0;
  // One whose peer has already given up is made all the same, to report that in the usual way.
  qp_ = attached || !peer_gave_up(id) ? id->qp : core.ibv_create_qp(device.domain(), &wanted);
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
  leave_backlog();
  queue_.withdraw(ticket_);
  queue_.probes().give_entries((probe_ == Probe::posted ? 1U : 0U) + (nudge_posted_ ? 1U : 0U));
  for (const auto& early : early_receives_) queue_.report(early);

  // This stops the device, whenever the queue pair itself goes. Some providers then erase its completions,
  // those of shared receives included, and others leave them to take room: so drain on both sides.
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  if (const int code = core.ibv_modify_qp(qp_, &failed, IBV_QP_STATE)) {
    log(LogLevel::debug, "cannot stop a queue pair: errno {}", code);
  }
  queue_.drain();
  if (iwarp_ && !passive_ && handshake_pending_) {
    endpoint_->abandoned = true;
    queue_.keep_until_answered(ticket_, std::move(endpoint_));
  }
  endpoint_.reset();
  queue_.drain();
}

void VerbsQueuePair::connect(const QueuePairConfig& config, ConstBytes data, std::shared_ptr<ThreadPool> helpers) {
  if (state_ == State::closed) return;
  std::vector<std::byte> whole = private_data(data, max_connect_data);
  const rdma_conn_param offer = connection_offer(config, whole);
  dial_ = [this, offer, whole, helpers] { dial(offer, whole, *helpers); };
  const auto backlog = backlog_ = queue_.throttle().backlog_for(SocketAddress(rdma_get_peer_addr(endpoint_->id.get())));
  backlog->waiting.push_back(ticket_);
  queue_.throttle().advance(*backlog);
}

void VerbsQueuePair::start_handshake() {
  if (!backlog_) return;
  ++backlog_->under_way;
  try {
    std::exchange(dial_, nullptr)();
  } catch (const Error& error) {
    close(CloseReason::Cause::unreachable, error.what());
  }
}

void VerbsQueuePair::leave_backlog() {
  const auto backlog = std::exchange(backlog_, nullptr);
  if (!backlog || std::exchange(dial_, nullptr)) return;
  --backlog->under_way;
  if (!backlog->waiting.empty()) queue_.mailbox()->wakeup().signal();
}

void VerbsQueuePair::dial(rdma_conn_param offer, const std::vector<std::byte>& data, ThreadPool& helpers) {
  offer.private_data = data.data();
  if (iwarp_) {
    // Soft-iWARP makes its TCP connection inside the call.
    helpers.run([endpoint = endpoint_, mailbox = queue_.mailbox(), ticket = ticket_, offer, data]() mutable {
      offer.private_data = data.data();
      errno = ECANCELED;
      if (!endpoint->abandoned && core.rdma_connect(endpoint->id.get(), &offer) == 0) return;
      const int number = errno;
      endpoint.reset();
      mailbox->post({.kind = Notice::Kind::connect_failed, .ticket = ticket, .code = number});
    });
  } else if (core.rdma_connect(endpoint_->id.get(), &offer) != 0) {
    return on_connect_failed(errno);
  }
  handshake_pending_ = true;
}

void VerbsQueuePair::accept(const QueuePairConfig& config, ConstBytes data, const CmEvent& request,
                            std::optional<ProbeTarget> peer_probe_target) {
  peer_probe_target_ = peer_probe_target;
  passive_ = handshake_pending_ = true;
  if (state_ == State::closed) return;
  state_ = State::open;
  std::vector<std::byte> whole = private_data(data, max_accept_data);
  append_lower_mtu(endpoint_->id, whole);
  rdma_conn_param offer = connection_offer(config, whole);
  if (!iwarp_) {
    // The peer's queue pair takes its depths from this answer. iWARP drivers bargain by themselves.
    offer.initiator_depth = std::min(offer.initiator_depth, request.initiator_depth);
    offer.responder_resources = std::min(offer.responder_resources, request.responder_depth);
  }
  if (core.rdma_accept(endpoint_->id.get(), &offer) != 0) {
    return close(CloseReason::Cause::broken,
                 fmt::format("the connection can't be accepted: {}", describe_errno(errno)));
  }
  shorten_rnr_timer();
  heard_at_ = queue_.probes().tick();
  queue_.probes().start_ticking();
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
  if (const int code = core.ibv_modify_qp(qp_, &timer, IBV_QP_MIN_RNR_TIMER)) {
    log(LogLevel::debug, "cannot shorten the RNR timer: errno {}", code);
  }
}

}  // namespace longarm::fabric::verbs
