#include "client/connect/peer.hpp"

#include "base/log.hpp"
#include "base/units.hpp"
#include "client/connect/ring_setup.hpp"
#include "client/rails/striper.hpp"
#include "client/request/reopen.hpp"

namespace longarm::detail {
namespace {

// A server that can't be reached again this soon is dead or restarting, and its regions are lost either way.
constexpr auto handle_patience = 5s;
// A connection looks for other links once its large transfers come to this much.
constexpr std::uint64_t bytes_worth_links = 4_MiB;
// A crowd that arrives at once overflows the server's Unix socket, so asking for rings backs off up to this.
constexpr std::uint64_t most_calls_between_tries = 1024;

}  // namespace

Error closed_error(std::string_view kind) { return make_error(Errc::closed, "this {} has been closed", kind); }

void PeerTask::stop(const Error& why, Duration grace) {
  if (!std::exchange(giving_up, true)) {
    error = why;
    grace_ends = never;
    if (withdraw()) end();
    peer->schedule();
  }
  if (ended()) return;
  grace_ends = std::min(grace_ends, deadline_after(Clock::now(), grace));
  peer->watch_until(grace_ends);
}

Peer::Peer(Scheduler& scheduler, Network& network, TransferMemory& memory, ConnectTarget target)
    : scheduler_(scheduler),
      network_(network),
      memory_(memory),
      target_(std::move(target)),
      requests_(network.options().call_depth + 1),
      may_stripe_(network.options().all_links || network.options().streams != 1U),
      watchdog_(scheduler.loop(), [this] { check_deadlines(); }) {}

Peer::~Peer() {
  striper_.reset();
  ring_setup_.reset();
  LONGARM_INVARIANT(any_task() == nullptr && regions_.empty() && folders_.empty());
}

ConnectionInfo Peer::info() const {
  ConnectionInfo info = info_;
  info.connected = channel_ != nullptr;
  info.credits = requests_.credits();
  if (channel_) info.gpu_way = domain()->gpu_way();
  if (striper_) info.links = striper_->links();
  return info;
}

void Peer::ask_for_rings() {
  calls_until_rings_ = 0;
  if (!channel_ || info_.shared_memory || info_.encrypted || !domain()->capabilities().takes_rings ||
      network_.options().transport == Transport::tcp) {
    return;
  }
  ring_setup_ = std::make_unique<RingSetup>(*this, [this](RingSetup::Outcome outcome) {
    info_.shared_memory = outcome == RingSetup::Outcome::started;
    if (outcome != RingSetup::Outcome::worth_another_try) return;
    calls_between_tries_ = std::min(calls_between_tries_ * 2, most_calls_between_tries);
    calls_until_rings_ = calls_between_tries_;
  });
}

Striper* Peer::consider_striping(std::uint64_t bytes) {
  if (!striper_) {
    large_bytes_ += bytes;
    if (large_bytes_ < bytes_worth_links || !channel_) return nullptr;
    may_stripe_ = Striper::may_find_links(*this);
    if (!may_stripe_) return nullptr;
    striper_ = Striper::create(*this);
  }
  return striper_->has_links() ? striper_.get() : nullptr;
}

void Peer::fence(const std::vector<std::uint64_t>& connection_ids) {
  const bool was_waiting = awaits_fence();
  for (const std::uint64_t id : connection_ids) {
    if (std::ranges::find(unfenced_, id) == unfenced_.end()) unfenced_.push_back(id);
  }
  if (was_waiting || !awaits_fence()) return;
  requests_.set_paused(true);
  for (OpenRegion& region : regions_) region.forget_stretch();
  if (channel_) send_fence();
}

void Peer::send_fence() {
  requests_.set_paused(awaits_fence());
  if (!awaits_fence()) return channel_->schedule();
  const auto count = static_cast<std::ptrdiff_t>(std::min(unfenced_.size(), wire::IdList::most));
  send({wire::MessageType::disconnect,
        [this, count](wire::Writer& out) {
          wire::IdList{{unfenced_.begin(), unfenced_.begin() + count}}.encode(out);
        },
        [this, count](wire::Reader*) {
          unfenced_.erase(unfenced_.begin(), unfenced_.begin() + count);
          send_fence();
        }});
}

void Peer::start_connect(PeerTask& task) {
  connecting_.push_back(task);
  started(task);
}

void Peer::dial() {
  const PeerTask* const task = any_task();
  if (task == nullptr) return dialer_.reset();
  if (connection_id_ != 0) watchdog_.set_no_later_than(Clock::now() + handle_patience);
  if (dialer_) return;
  dialing_since_ = Clock::now();
  dialer_ = std::make_unique<Dialer>(
      network_, target_,
      Dialer::Plan{.predecessor = connection_id_, .last_server = info_.server_id, .deadline = task->deadline()},
      [this](Result<Established> outcome) { on_dialed(std::move(outcome)); });
}

void Peer::on_dialed(Result<Established> outcome) {
  dialer_.reset();
  if (!outcome) {
    // A server that refuses a client which it once let in has changed. Another server may not have.
    const bool has_changed = connection_id_ != 0 && outcome.error().errc() == Errc::unauthenticated;
    const Error why = has_changed ? outcome.error().with_origin(Origin::server) : outcome.error();
    for (PeerTask* task : tasks()) task->give_up(why);
    return;
  }
  Established link = outcome.value();
  queues_ = link.queues;
  channel_ = std::move(link.channel);
  channel_->hand_to(*this);
  const bool same_server = link.info.server_id == info_.server_id;
  info_ = std::move(link.info);
  calls_until_rings_ = calls_between_tries_ = 2;
  if (!target_.why_only_tcp.empty()) info_.fallback_reason = target_.why_only_tcp;
  connection_id_ = link.answer.connection_id;
  progress_seen_ = progress();
  last_progress_ = Clock::now();
  while (!connecting_.empty()) connecting_.front().end();
  why_not_local.clear();
  for (OpenFolder& folder : folders_) reopen(folder);
  for (OpenRegion& region : regions_) reopen(region);
  if (!same_server) {
    unfenced_.clear();
    target_.other_addresses = {};
  }
  send_fence();
  if (striper_) striper_->on_reconnected(same_server);
}

void Peer::on_message(ConstBytes message) {
  requests_.on_message(message, *channel_);
  if (requests_.shortest_round_trip() != round_trip_) fit_window();
  if (requests_.has_work() || transfers_.has_waiting()) channel_->schedule();
}

// A small transfer waits behind all that is on the wire, and so does giving up; but a long link needs much there.
void Peer::fit_window() {
  round_trip_ = requests_.shortest_round_trip();
  const auto microseconds = static_cast<std::uint64_t>(std::min<Clock::duration>(round_trip_, 1s) / 1us);
  const bool keep_short = network_.options().shared && info_.transport == Transport::tcp;
  const std::uint64_t least = keep_short ? std::clamp(microseconds * 4_KiB, 1_MiB, queues::Channel::default_window)
                                         : queues::Channel::default_window;
  channel_->set_window(std::clamp(microseconds * 1_KiB, least, 32_MiB));
}

void Peer::on_batch(std::uint64_t batches_done) noexcept { transfers_.on_batch(batches_done, *queues_); }

bool Peer::pump() {
  if (requests_.has_work()) {  // Before transfers can take every slot.
    requests_.pump(*channel_, *queues_);
    if (const TimePoint asks_at = requests_.next_credit_request(); asks_at != never && asks_at > Clock::now())
      watchdog_.set_no_later_than(asks_at);
  }
  if (transfers_.has_waiting() && !awaits_fence()) transfers_.pump(*channel_, *queues_);
  return requests_.has_work() || transfers_.has_waiting();
}

void Peer::on_closed() {
  const Error lost =
      make_error(Errc::connection_lost, "the connection to {} was lost: {}", name(), channel_->close_reason().detail);
  log(LogLevel::debug, "{}", lost.what());
  reset(lost);
}

void Peer::reset(const Error& why) {
  const std::vector<PeerTask*> running = tasks();
  for (const auto* list : requests_.lists()) {
    for (RequestTask& request : *list) request.before_reset();
  }
  channel_.reset();
  ring_setup_.reset();
  info_.shared_memory = false;
  if (queues_ != nullptr) transfers_.reset(*std::exchange(queues_, nullptr));
  round_trip_ = {};
  requests_.reset();
  for (OpenRegion& region : regions_) region.lose_connection();
  for (OpenFolder& folder : folders_) folder.held = false;
  for (PeerTask* task : running) task->on_lost(why);
  dial();  // For opens, which try again.
}

void Peer::close(const Error& why) {
  closed_ = true;
  for_each_task([&](PeerTask& task) {
    task.giving_up = true;
    task.error = why;
  });
  reset(why);
  for (OpenRegion& region : regions_) region.close(why);
  for (OpenFolder& folder : folders_) folder.close();
  while (!gpu_calls_.empty()) gpu_calls_.front().give_up(why);
  for (const auto& [server_id, second] : by_tcp) second->close(why);
  if (striper_) striper_->drop_links();
  watchdog_.cancel();
}

const PeerTask* Peer::any_task() const {
  if (!connecting_.empty()) return &connecting_.front();
  for (const auto* list : transfers_.lists()) {
    if (!list->empty()) return &list->front();
  }
  for (const auto* list : requests_.lists()) {
    if (!list->empty()) return &list->front();
  }
  return nullptr;
}

std::vector<PeerTask*> Peer::tasks() const {
  std::vector<PeerTask*> all;
  for_each_task([&](PeerTask& task) { all.push_back(&task); });
  return all;
}

TimePoint Peer::due(const PeerTask& task) const {
  if (task.giving_up) return task.grace_ends;
  TimePoint time = task.deadline();
  if (task.follows_progress) time = std::max(time, deadline_after(last_progress_, task.timeout));
  if (task.kind < PeerTask::Kind::bound) return time;
  return channel_ ? time : std::min(time, std::max(dialing_since_, task.started) + handle_patience);
}

Error Peer::expiry(const PeerTask& task, TimePoint now) const {
  if (dialer_ && now < task.deadline()) {
    return make_error(Errc::connection_lost, "the connection to {} was lost, and can't be made again: {}", name(),
                      dialer_->last_seen());
  }
  std::string seen = dialer_ ? dialer_->last_seen() : task.last_seen();
  if (seen.empty()) seen = task.follows_progress ? "nothing moved" : "the server did not answer";
  return make_error(Errc::timed_out, "timed out after {} {} {}: {}", format_duration(task.timeout), task.activity(),
                    task.kind == PeerTask::Kind::connect ? name() : "at " + name(), seen);
}

void Peer::check_deadlines() {
  if (any_task() == nullptr) return;
  const TimePoint now = Clock::now();
  forgive_absence(now);
  if (channel_) {
    const std::uint64_t backlog = channel_->backlog();
    const bool is_draining = backlog < std::exchange(backlog_seen_, backlog);
    if (std::exchange(progress_seen_, progress()) != progress() || is_draining) last_progress_ = now;
  }
  if (channel_ && requests_.next_credit_request() != never) channel_->schedule();
  TimePoint next = next_check(now);
  if (next <= now) {
    expire(now);
    next = next_check(now);
  }
  // Deadlines that lie close together are judged together, so that many tasks don't mean as many passes.
  if (next != never) watchdog_.set_no_later_than(std::max(next, now + 2ms));
}

// The watchdog is late only if nobody has run the client. A server can't finish a handshake or a payload meanwhile.
void Peer::forgive_absence(TimePoint now) {
  const Clock::duration absence = now - watchdog_.was_due();
  if (absence < 2 * longest_tick) return;
  const auto postpone = [&](TimePoint& time) { time = std::max(time, std::min(now, time + absence)); };
  for_each_task([&](PeerTask& task) {
    postpone(task.started);
    if (task.giving_up)
      task.grace_ends = std::max(task.grace_ends, std::min(task.grace_ends + absence, now + default_grace));
  });
  postpone(last_progress_);
  postpone(dialing_since_);
}

TimePoint Peer::next_check(TimePoint now) const {
  TimePoint next = never;
  for_each_task([&](const PeerTask& task) {
    next = std::min(next, due(task));
    if (!task.giving_up) {
      next = std::min(next, deadline_after(now, task.timeout / samples_per_timeout));
    }
  });
  return next;
}

void Peer::expire(TimePoint now) {
  for (PeerTask* task : tasks()) {
    if (due(*task) > now) continue;
    if (task->giving_up) {
      const Error lost = make_error(Errc::connection_lost, "the connection to {} was reset, because {} would not stop",
                                    name(), task->activity());
      log(LogLevel::info, "{}", lost.what());
      return reset(lost);
    }
    task->give_up(expiry(*task, now));
  }
}

}  // namespace longarm::detail
