#include "fabric/tcp/poller.hpp"

#include "fabric/tcp/connection.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::uint32_t turns_until_direct = 8;
constexpr std::uint32_t polls_between_looks = 32;
/// A turn that moves this much takes far longer than a look at the other connections.
constexpr std::size_t long_turn_bytes = 16 * 1024;
constexpr std::size_t poll_budget_bytes = SendBatch::budget;
/// Long turns are faster, but only a connection that has had the thread to itself for a while gets them.
constexpr std::uint32_t shared_turn_bytes = 192 * 1024;
constexpr std::uint32_t turns_to_be_alone = 32;
constexpr std::uint32_t usual_events_per_turn = 2;
constexpr int timers_per_poll = 64;
/// A look at a ring takes nanoseconds, and one at the sockets a system call.
constexpr std::ptrdiff_t ring_polls_between_looks = 4096;
/// After a socket has had work, every other poll looks at the sockets, this many times.
constexpr std::uint32_t eager_looks = 256;
constexpr std::size_t rings_per_poll = 64;
/// Shared among those that are awake, so that many idle ones don't hold up a busy one.
constexpr std::size_t idle_ring_polls = 65536;

}  // namespace

Poller::Poller(KeyTable& keys, std::uint32_t capacity) : capacity_(capacity), keys_(keys) {
  epoll_.add(wakeup_.fd(), EPOLLIN, nullptr);
  epoll_.add(alarm_.fd(), EPOLLIN, &alarm_);
}

std::size_t Poller::poll(std::span<Completion> into) {
  disarm();
  if (!backlog_) stash_.clear();
  was_busy_ = !backlog_ && (awake_.empty() ? run_connections(into.size()) : run_rings_or_sockets(into.size())) != 0;
  const std::size_t count = std::min<std::size_t>(into.size(), events_.size());
  for (Completion& completion : into.first(count)) {
    completion = events_.front().completion;
    events_.pop();
  }
  backlog_ = !events_.empty();
  return count;
}

/// After a turn that gave many events, the owner sees them all before another connection runs.
/// So a peer that ignores its credits can't leave the others without a shared receive.
bool Poller::owner_goes_next(std::uint32_t events_before_turn, std::size_t room) const {
  return events_.size() - events_before_turn > usual_events_per_turn || events_.size() >= room || !stash_.empty();
}

/// Returns the bytes moved.
std::size_t Poller::run_connections(std::size_t room) {
  if (direct_ != nullptr) {
    const std::size_t moved = direct_->take_turn(EPOLLIN | EPOLLOUT);
    if (moved != 0) adjust_turn_size(false);
    if (moved < long_turn_bytes && polls_until_look_-- != 0) return moved;
    polls_until_look_ = polls_between_looks;
    look_for_ready();
    return moved;
  }

  if (ready_.empty()) look_for_ready();
  std::size_t moved = 0;
  while (!ready_.empty()) {
    const epoll_event event = ready_.front();
    ready_ = ready_.subspan(1);
    auto* connection = static_cast<Connection*>(event.data.ptr);
    if (connection == nullptr) continue;
    const std::uint32_t before = events_.size();
    moved += connection->take_turn(event.events);
    note_turn(*connection);
    if (owner_goes_next(before, room) || moved >= poll_budget_bytes) break;
  }
  return moved;
}

std::size_t Poller::run_rings_or_sockets(std::size_t room) {
  if (--polls_until_sockets_ < 0) {
    const std::size_t moved = run_connections(room);
    eager_looks_left_ =
        moved != 0 || !ready_.empty() ? eager_looks : eager_looks_left_ - std::min(eager_looks_left_, 1U);
    polls_until_sockets_ = eager_looks_left_ > 0 ? 1 : ring_polls_between_looks;
    if (eager_looks_left_ == 0) stop_polling_directly();
    if (moved != 0 || !events_.empty()) return moved;
  }
  const std::size_t moved = run_rings(room);
  polls_until_sockets_ -= static_cast<std::ptrdiff_t>(moved / 8);
  return moved;
}

std::size_t Poller::run_rings(std::size_t room) {
  std::size_t moved = 0;
  for (std::size_t left = std::min(awake_.size(), rings_per_poll); left > 0 && !awake_.empty(); --left) {
    if (next_awake_ >= awake_.size()) next_awake_ = 0;
    Awake& awake = awake_[next_awake_];
    if (!awake.connection->has_ring_work() && !(awake_.size() == 1 && awake.connection->spin_for_input())) {
      if (++awake.idle_polls * awake_.size() < idle_ring_polls || !put_to_sleep(next_awake_)) ++next_awake_;
      continue;
    }
    ++next_awake_;
    awake.idle_polls = 0;
    const std::uint32_t before = events_.size();
    moved += awake.connection->take_turn(0);
    if (owner_goes_next(before, room) || moved >= shared_turn_bytes) break;
  }
  return moved;
}

void Poller::spin_on(Connection& connection) {
  awake_.push_back({&connection, 0});
  if (armed_) wake();
}

bool Poller::put_to_sleep(std::size_t index) {
  Connection& connection = *awake_[index].connection;
  if (!connection.doze()) return false;
  connection.note_asleep();
  awake_[index] = awake_.back();
  awake_.pop_back();
  return true;
}

void Poller::look_for_ready() {
  bool rang = false;
  std::size_t count = 0;
  for (const epoll_event event : epoll_.wait(found_, 0)) {
    rang = rang || event.data.ptr == &alarm_;
    if (event.data.ptr != &alarm_ && event.data.ptr != nullptr) found_[count++] = event;
  }
  ready_ = std::span(found_).first(count);
  if (count != 0) stop_polling_directly();
  if (rang) run_timers();
}

void Poller::adjust_turn_size(bool thread_is_shared) {
  if (thread_is_shared) {
    short_turns_left_ = turns_to_be_alone;
  } else if (short_turns_left_ > 0) {
    --short_turns_left_;
  }
  outgoing_.limit = short_turns_left_ > 0 ? shared_turn_bytes : SendBatch::budget;
}

void Poller::note_turn(Connection& connection) {
  adjust_turn_size(latest_ != &connection);
  streak_ = std::exchange(latest_, &connection) == &connection ? streak_ + 1 : 1;
  if (streak_ < turns_until_direct || !ready_.empty() || !connection.may_be_polled_directly()) return;
  direct_ = &connection;
  polls_until_look_ = polls_between_looks;
  connection.set_polled_directly(true);
}

void Poller::stop_polling_directly() {
  if (direct_ == nullptr) return;
  streak_ = 0;
  std::exchange(direct_, nullptr)->set_polled_directly(false);
}

void Poller::service() {
  disarm();
  polls_until_look_ = 0;
  polls_until_sockets_ = 0;
  if (alarm_at_ != never && Clock::now() >= alarm_at_) run_timers();
}

bool Poller::arm() {
  stop_polling_directly();
  streak_ = 0;
  while (!awake_.empty() && put_to_sleep(awake_.size() - 1)) continue;
  armed_ = events_.empty() && ready_.empty() && awake_.empty();
  return armed_;
}

void Poller::wake() noexcept {
  if (!std::exchange(woken_, true)) wakeup_.signal();
}

void Poller::disarm() {
  armed_ = false;
  if (std::exchange(woken_, false)) wakeup_.clear();
}

void Poller::schedule(Timer& timer, TimePoint when) {
  cancel(timer);
  timer.idle_.key() = when;
  timer.place_ = timers_.insert(std::move(timer.idle_));
  if (when >= alarm_at_) return;
  alarm_.set(when);
  alarm_at_ = when;
}

void Poller::cancel(Timer& timer) noexcept {
  if (timer.is_set()) timer.idle_ = timers_.extract(timer.place_);
}

void Poller::run_timers() {
  const TimePoint now = Clock::now();
  for (int count = 0; count < timers_per_poll && !timers_.empty() && timers_.begin()->first <= now; ++count) {
    Connection& connection = *timers_.begin()->second;
    cancel(connection.timer());
    connection.on_timer(now);
  }
  alarm_at_ = timers_.empty() ? never : timers_.begin()->first;
  alarm_.set(alarm_at_);
}

void Poller::forget(Connection& connection) noexcept {
  cancel(connection.timer());
  if (direct_ == &connection) direct_ = nullptr;
  if (latest_ == &connection) latest_ = nullptr;
  std::erase_if(awake_, [&](const Awake& awake) { return awake.connection == &connection; });
  for (epoll_event& event : ready_) {
    if (event.data.ptr == &connection) event.data.ptr = nullptr;
  }
}

void Poller::drop_events(StreamId stream, bool shared_receives) noexcept {
  std::uint32_t kept = events_.head();
  for (std::uint32_t at = events_.head(); at != events_.tail(); ++at) {
    const Event event = events_[at];
    if (event.stream != stream) {
      events_[kept++] = event;
    } else if (shared_receives && event.completion.kind == Completion::Kind::received) {
      events_[kept++] = {
          .completion = {.kind = Completion::Kind::discarded, .receive_id = event.completion.receive_id}};
    }
  }
  events_.truncate(kept);
}

}  // namespace longarm::fabric::tcp
