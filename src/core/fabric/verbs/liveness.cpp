// Noticing a dead peer. No connection manager does, so a quiet connection is probed with an empty request,
// which the peer's device answers with no help from its program.
#include "fabric/verbs/queue_pair.hpp"

namespace longarm::fabric::verbs {
namespace {

/// Each tick looks at an eighth of the queue pairs, and probes those that have been quiet.
constexpr std::uint32_t ticks_between_turns = 8;
constexpr std::uint32_t ticks_until_quiet = 2;
constexpr std::uint32_t ticks_to_answer = 8;
constexpr std::uint32_t ticks_until_dead = 18;
static_assert(ticks_until_quiet + ticks_between_turns + ticks_to_answer <= ticks_until_dead);
static_assert(ticks_until_dead * ProbeSchedule::tick_length < 10s);
/// For the connection manager to say why a stream has ended.
constexpr std::uint32_t ticks_to_explain = 2;

constexpr auto first_nudge_wait = 2ms;

}  // namespace

// The connection managers have already given both queue pairs the agreed depths.
void VerbsQueuePair::start(std::uint32_t /*read_depth*/, bool peer_autonomous) {
  peer_autonomous_ = peer_autonomous;
  started_ = true;
  if (!iwarp_ || passive_ || state_ != State::open) return;
  // On iWARP the connecting side must speak first, whether its owner has anything to say or not.
  probe_ = Probe::due;
  queue_.request_probe(ticket_);
  queue_.probes().send_probes();
  nudge_wait_ = first_nudge_wait;
  queue_.probes().request_nudge(ticket_, Clock::now() + nudge_wait_);
}

// InfiniBand and RoCE time out by themselves, packet by packet, which is the better judge of a busy connection.
bool VerbsQueuePair::takes_silence_for_death() const {
  return iwarp_ ? peer_autonomous_ || !passive_ : batches_posted_ == batches_done_;
}

void VerbsQueuePair::on_tick() {
  const std::uint32_t now = queue_.probes().tick();
  const std::uint32_t silence = now - heard_at_;
  if (state_ == State::failing && silence >= ticks_to_explain) return on_fault("the device stopped the connection");
  if (state_ != State::open) return;
  if (handshake_pending_ && !ever_heard_) {
    if (silence >= ticks_until_dead) on_fault("the peer never finished connecting");
  } else if (probe_ == Probe::posted) {
    if (silence >= ticks_until_dead && now - probed_at_ >= ticks_to_answer && takes_silence_for_death()) {
      on_fault("the peer no longer answers");
    }
  } else if (probe_ == Probe::none && started_) {
    // An accepted iWARP queue pair must not speak first, and can't see the peer's probe. It waits as long as it can.
    const bool waiting_to_hear = passive_ && !ever_heard_;
    const std::uint32_t turn = waiting_to_hear ? silence - 1 : now + static_cast<std::uint32_t>(ticket_ >> 32U);
    if (silence < ticks_until_quiet || turn % ticks_between_turns != 0) return;
    probe_ = Probe::due;
    queue_.request_probe(ticket_);
  }
}

// On iWARP only a READ proves anything. A peer whose program must answer it gets a WRITE instead, which asks nothing
// of it, and lets TCP find out if its host has gone.
void VerbsQueuePair::send_probe() {
  if (state_ != State::open) return;
  probe_ = Probe::posted;
  probed_at_ = queue_.probes().tick();
  queue_.probes().take_entry();
  // What is queued ahead of the probe delays it, but stops moving when a dead peer's window is full.
  if (iwarp_) trust_sends_until_ = batches_posted_;
  post_empty(iwarp_ && takes_silence_for_death() ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, Purpose::probe);
}

// A passive Soft-iWARP can leave its first frames unread until more arrive.
void VerbsQueuePair::send_nudge(TimePoint now) {
  if (state_ != State::open || ever_heard_) return;
  if (!nudge_posted_ && queue_.probes().has_entry()) {
    nudge_posted_ = true;
    queue_.probes().take_entry();
    post_empty(IBV_WR_RDMA_WRITE, Purpose::nudge);
  }
  nudge_wait_ *= 2;
  queue_.probes().request_nudge(ticket_, now + nudge_wait_);
}

void VerbsQueuePair::on_own_work_done(Purpose purpose, const ibv_wc& done) {
  queue_.probes().give_entries(1);
  if (purpose == Purpose::nudge) {
    nudge_posted_ = false;
    return;
  }
  probe_ = Probe::none;
  if (!iwarp_ || done.opcode == IBV_WC_RDMA_READ) note_life(queue_.probes().tick());
}

}  // namespace longarm::fabric::verbs
