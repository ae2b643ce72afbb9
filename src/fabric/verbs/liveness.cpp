// Noticing a dead peer. No connection manager does, so a quiet connection is probed with an empty request,
// which the peer's device answers with no help from its program.
#include "fabric/verbs/queue_pair.hpp"

namespace longarm::fabric::verbs {
namespace {

constexpr auto tick_length = 500ms;
/// Queue pairs take turns, so that an eighth of them is probed at each tick: those that have been quiet.
constexpr std::uint32_t ticks_between_turns = 8;
constexpr std::uint32_t ticks_until_quiet = 2;
constexpr std::uint32_t ticks_to_answer = 8;
constexpr std::uint32_t ticks_until_dead = 18;
static_assert(ticks_until_quiet + ticks_between_turns + ticks_to_answer <= ticks_until_dead);
static_assert(ticks_until_dead * tick_length < 10s);
/// For the connection manager to say why a stream has ended.
constexpr std::uint32_t ticks_to_explain = 2;

constexpr auto first_nudge_wait = 2ms;
constexpr std::uint32_t entries_kept_for_nudges = 4;
constexpr int most_probes_at_once = 16;

}  // namespace

// The connection managers have already given both queue pairs the agreed depths.
void VerbsQueuePair::start(std::uint32_t /*read_depth*/, bool peer_autonomous) {
  peer_autonomous_ = peer_autonomous;
  started_ = true;
  if (!iwarp_ || passive_ || state_ != State::open) return;
  // On iWARP the connecting side must speak first, whether its owner has anything to say or not.
  probe_ = Probe::due;
  queue_.request_probe(ticket_);
  queue_.send_probes();
  nudge_wait_ = first_nudge_wait;
  queue_.request_nudge(ticket_, Clock::now() + nudge_wait_);
}

// InfiniBand and RoCE time out by themselves, packet by packet, which is the better judge of a busy connection.
bool VerbsQueuePair::takes_silence_for_death() const {
  return iwarp_ ? peer_autonomous_ || !passive_ : batches_posted_ == batches_done_;
}

void VerbsQueuePair::on_tick() {
  const std::uint32_t now = queue_.tick_;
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
  probed_at_ = queue_.tick_;
  --queue_.own_entries_free_;
  // What is queued ahead of the probe delays it, but stops moving when a dead peer's window is full.
  if (iwarp_) trust_sends_until_ = batches_posted_;
  post_empty(iwarp_ && takes_silence_for_death() ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, Purpose::probe);
}

// A passive Soft-iWARP can leave its first frames unread until more arrive.
void VerbsQueuePair::send_nudge(TimePoint now) {
  if (state_ != State::open || ever_heard_) return;
  if (!nudge_posted_ && queue_.own_entries_free_ > 0) {
    nudge_posted_ = true;
    --queue_.own_entries_free_;
    post_empty(IBV_WR_RDMA_WRITE, Purpose::nudge);
  }
  nudge_wait_ *= 2;
  queue_.nudges_.emplace(now + nudge_wait_, ticket_);
}

void VerbsQueuePair::on_own_work_done(Purpose purpose, const ibv_wc& done) {
  ++queue_.own_entries_free_;
  if (purpose == Purpose::nudge) {
    nudge_posted_ = false;
    return;
  }
  probe_ = Probe::none;
  if (!iwarp_ || done.opcode == IBV_WC_RDMA_READ) hear();
}

void VerbsCompletionQueue::start_ticking() {
  if (next_tick_ != never) return;
  next_tick_ = Clock::now() + tick_length;
  set_alarm();
}

void VerbsCompletionQueue::take_alarm() {
  drain();  // An answer that is waiting to be polled counts.
  const TimePoint now = Clock::now();
  while (!nudges_.empty() && nudges_.top().first <= now) {
    VerbsQueuePair* pair = find(nudges_.top().second);
    nudges_.pop();
    if (pair != nullptr) pair->send_nudge(now);
  }
  if (now >= next_tick_) {
    ++tick_;
    for (const auto& [number, pair] : pairs_) pair->on_tick();
    next_tick_ = pairs_.empty() ? never : std::max<TimePoint>(next_tick_ + tick_length, now + tick_length / 2);
  }
  set_alarm();
}

void VerbsCompletionQueue::set_alarm() {
  alarm_.set(nudges_.empty() ? next_tick_ : std::min(next_tick_, nudges_.top().first));
}

void VerbsCompletionQueue::request_probe(Ticket ticket) {
  probes_due_.push_back(ticket);
  backlog_ = true;
}

bool VerbsCompletionQueue::can_probe() const {
  return !probes_due_.empty() && own_entries_free_ > entries_kept_for_nudges;
}

void VerbsCompletionQueue::send_probes() {
  for (int sent = 0; sent < most_probes_at_once && can_probe(); ++sent) {
    if (VerbsQueuePair* pair = find(probes_due_.front())) pair->send_probe();
    probes_due_.pop_front();
  }
}

void VerbsCompletionQueue::request_nudge(Ticket ticket, TimePoint when) {
  nudges_.emplace(when, ticket);
  if (nudges_.top().second == ticket) set_alarm();
}

}  // namespace longarm::fabric::verbs
