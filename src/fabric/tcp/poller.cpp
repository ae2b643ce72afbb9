#include "fabric/tcp/poller.hpp"

#include "fabric/tcp/connection.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::uint32_t turns_until_direct = 8;
constexpr std::uint32_t polls_between_looks = 32;
/// A turn that moves this much takes far longer than a look at the other connections.
constexpr std::size_t long_turn_bytes = 16 * 1024;
constexpr std::size_t poll_budget_bytes = Burst::budget;
/// Long turns are faster, but only a connection that has had the thread to itself for a while gets them.
constexpr std::uint32_t shared_turn_bytes = 192 * 1024;
constexpr std::uint32_t turns_to_be_alone = 32;
constexpr std::uint32_t usual_events_per_turn = 2;
constexpr int timers_per_poll = 64;

}  // namespace

Poller::Poller(KeyTable& keys, std::uint32_t capacity) : capacity_(capacity), keys_(keys) {
  epoll_.add(wakeup_.fd(), EPOLLIN, nullptr);
  epoll_.add(alarm_.fd(), EPOLLIN, &alarm_);
}

std::size_t Poller::poll(std::span<Completion> into) {
  disarm();
  was_busy_ = !backlog_ && run_connections(into.size()) != 0;
  const std::size_t count = std::min<std::size_t>(into.size(), events_.size());
  for (Completion& completion : into.first(count)) {
    completion = events_.front().completion;
    events_.pop();
  }
  backlog_ = !events_.empty();
  return count;
}

/// After a turn that gave many events, the owner sees them all before another connection runs.
/// So a peer that ignores its credits can't leave the others without a shared receive. Returns the bytes moved.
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
    if (events_.size() - before > usual_events_per_turn || events_.size() >= room || moved >= poll_budget_bytes) break;
  }
  return moved;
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
  burst_.limit = short_turns_left_ > 0 ? shared_turn_bytes : Burst::budget;
}

void Poller::note_turn(Connection& connection) {
  adjust_turn_size(latest_ != &connection);
  streak_ = std::exchange(latest_, &connection) == &connection ? streak_ + 1 : 1;
  if (streak_ < turns_until_direct || !ready_.empty() || !connection.is_running()) return;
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
  if (alarm_at_ != never && Clock::now() >= alarm_at_) run_timers();
}

bool Poller::arm() {
  stop_polling_directly();
  streak_ = 0;
  armed_ = events_.empty() && ready_.empty();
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
