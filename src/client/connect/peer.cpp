#include "client/connect/peer.hpp"

#include "base/log.hpp"
#include "base/units.hpp"
#include "client/request/open_task.hpp"

namespace longarm::detail {
namespace {

constexpr auto grace = 1s;
// A server that can't be reached again this soon is dead or restarting, and its regions are lost either way.
constexpr auto handle_patience = 5s;

}  // namespace

void PeerTask::give_up(const Error& why) {
  if (ended() || giving_up) return;
  giving_up = true;
  error = why;
  if (withdraw()) {
    end();
  } else {
    grace_ends = Clock::now() + grace;
    peer->watch_until(grace_ends);
  }
  peer->schedule();
}

Peer::Peer(Engine& engine, Target target)
    : engine_(engine), target_(std::move(target)), watchdog_(engine.loop(), [this] { check_deadlines(); }) {
  engine.peers().push_back(*this);
}

Peer::~Peer() {
  unlink();
  watchdog_.cancel();
  dialer_.reset();
  channel_.reset();
  engine_.kick();  // Others may have been waiting for what it held.
}

ConnectionInfo Peer::info() const {
  ConnectionInfo info = info_;
  info.connected = channel_ != nullptr;
  info.credits = requests_.credits();
  return info;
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
      engine_, target_,
      Dialer::Plan{.predecessor = connection_id_, .last_server = info_.server_id, .deadline = task->deadline()},
      [this](Result<Established> outcome) { on_dialed(std::move(outcome)); });
}

void Peer::on_dialed(Result<Established> outcome) {
  dialer_.reset();
  if (!outcome) {
    for (PeerTask* task : tasks()) task->give_up(outcome.error());
    return;
  }
  Established link = outcome.value();
  queues_ = link.queues;
  channel_ = std::move(link.channel);
  channel_->hand_to(*this);
  info_ = std::move(link.info);
  connection_id_ = link.answer.connection_id;
  progress_seen_ = channel_->progress();
  last_progress_ = Clock::now();
  while (!connecting_.empty()) connecting_.front().end();
  for (OpenRegion& region : regions_) {
    if (!region.failure) OpenTask::reopen(region);
  }
  channel_->schedule();
}

void Peer::on_message(ConstBytes message) {
  requests_.on_message(message, *channel_);
  if (requests_.has_work() || transfers_.has_waiting()) channel_->schedule();
}

void Peer::on_batch(std::uint64_t batches_done) noexcept { transfers_.on_batch(batches_done, *queues_); }

bool Peer::pump() {
  if (requests_.has_work()) {  // Before transfers can take every slot.
    requests_.pump(*channel_, *queues_);
    if (const TimePoint asks_at = requests_.next_credit_request(); asks_at != never && asks_at > Clock::now())
      watchdog_.set_no_later_than(asks_at);
  }
  if (transfers_.has_waiting()) transfers_.pump(*channel_, *queues_);
  return requests_.has_work() || transfers_.has_waiting();
}

void Peer::on_closed() {
  const Error lost =
      make_error(Errc::connection_lost, "the connection to {} was lost: {}", name(), channel_->close_reason().detail);
  log(LogLevel::debug, "{}", lost.what());
  reset(lost);
}

void Peer::reset(const Error& why) {
  ++resets_;
  last_loss_ = why;
  const std::vector<PeerTask*> running = tasks();
  for (const IntrusiveList<Task>* list : requests_.lists()) {
    for (Task& task : *list) static_cast<Request&>(task).before_reset();
  }
  channel_.reset();
  if (queues_ != nullptr) transfers_.drop_staged(*std::exchange(queues_, nullptr));
  requests_.reset();
  for (OpenRegion& region : regions_) region.lose_connection();
  for (PeerTask* task : running) task->on_lost(why);
  dial();  // For opens, which try again.
}

void Peer::shut_down(const Error& why) {
  for (PeerTask* task : tasks()) {
    task->giving_up = true;
    task->error = why;
  }
  reset(why);
}

std::array<const IntrusiveList<Task>*, Peer::list_count> Peer::task_lists() const {
  std::array<const IntrusiveList<Task>*, list_count> all{&connecting_};
  std::ranges::copy(requests_.lists(), std::ranges::copy(transfers_.lists(), all.begin() + 1).out);
  return all;
}

const PeerTask* Peer::any_task() const {
  for (const IntrusiveList<Task>* list : task_lists()) {
    if (!list->empty()) return &static_cast<const PeerTask&>(list->front());
  }
  return nullptr;
}

std::vector<PeerTask*> Peer::tasks() const {
  std::vector<PeerTask*> all;
  for (const IntrusiveList<Task>* list : task_lists()) {
    for (Task& task : *list) all.push_back(&static_cast<PeerTask&>(task));
  }
  return all;
}

TimePoint Peer::due(const PeerTask& task) const {
  if (task.giving_up) return task.grace_ends;
  TimePoint time = task.deadline();
  if (task.kind < PeerTask::Kind::bound) return time;
  if (task.kind == PeerTask::Kind::transfer) time = std::max(time, deadline_after(last_progress_, task.timeout));
  return channel_ ? time : std::min(time, std::max(dialing_since_, task.started) + handle_patience);
}

Error Peer::expiry(const PeerTask& task, TimePoint now) const {
  if (dialer_ && now < task.deadline()) {
    return make_error(Errc::connection_lost, "the connection to {} was lost, and can't be made again: {}", name(),
                      dialer_->last_seen());
  }
  std::string seen = dialer_ ? dialer_->last_seen() : task.last_seen();
  if (seen.empty()) seen = task.kind == PeerTask::Kind::transfer ? "nothing moved" : "the server did not answer";
  return make_error(Errc::timed_out, "timed out after {} {} {}: {}", format_duration(task.timeout), task.activity(),
                    task.kind == PeerTask::Kind::connect ? name() : "at " + name(), seen);
}

void Peer::check_deadlines() {
  if (any_task() == nullptr) return;
  const TimePoint now = Clock::now();
  if (const std::uint64_t progress = channel_ ? channel_->progress() : progress_seen_; progress != progress_seen_) {
    progress_seen_ = progress;
    last_progress_ = now;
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

TimePoint Peer::next_check(TimePoint now) const {
  TimePoint next = never;
  for (const IntrusiveList<Task>* list : task_lists()) {
    for (const Task& entry : *list) {
      const auto& task = static_cast<const PeerTask&>(entry);
      next = std::min(next, due(task));
      if (task.kind == PeerTask::Kind::transfer && !task.giving_up)
        next = std::min(next, deadline_after(now, task.timeout / samples_per_timeout));
    }
  }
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
