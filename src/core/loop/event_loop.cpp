#include "loop/event_loop.hpp"

#include <climits>

#include "base/log.hpp"

namespace longarm::loop {

bool Mailbox::add(std::function<void()> work, bool wake) {
  const std::lock_guard lock(mutex_);
  if (closed_) return false;
  steps_.push_back(std::move(work));
  if (!has_mail_.exchange(true) && wake) wakeup_.signal();
  return true;
}

EventLoop::EventLoop() : mailbox_(std::make_shared<Mailbox>()) {
  epoll_.add(alarm_.fd(), EPOLLIN, &alarm_);
  epoll_.add(mailbox_->wakeup_.fd(), EPOLLIN, mailbox_.get());
}

EventLoop::~EventLoop() { close_mailbox(); }

void EventLoop::close_mailbox() {
  std::vector<std::function<void()>> unread;
  const std::lock_guard lock(mailbox_->mutex_);
  mailbox_->closed_ = true;
  unread.swap(mailbox_->steps_);
}

void EventLoop::add(Pollable& source) {
  sources_.push_back({&source});
  sole_source_ = sources_.size() == 1 ? &source : nullptr;
}

void EventLoop::remove(Pollable& source) {
  std::erase_if(sources_, [&](const Source& each) { return each.pollable == &source; });
  sole_source_ = sources_.size() == 1 ? sources_.front().pollable : nullptr;
}

// A server has a source for each token on each device, and a poll may cost a system call. So those that have long been
// idle take turns.
bool EventLoop::poll_lively_sources() {
  constexpr std::uint64_t lively_polls = 4096;
  if (++next_idle_source_ >= sources_.size()) next_idle_source_ = 0;
  bool worked = false;
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    if (sources_[index].idle_polls < lively_polls || index == next_idle_source_) worked |= sources_[index].poll();
  }
  return worked;
}

void EventLoop::poll() {
  constexpr int most_rounds = 16;
  check(0);
  for (int round = 0; round < most_rounds && poll_sources(); ++round) expect_work();
}

void EventLoop::flush() {
  if (!flush_due_) return;
  for (std::size_t index = 0; index < sources_.size(); ++index) sources_[index].pollable->flush();
  flush_due_ = false;
}

bool EventLoop::prepare_to_sleep() {
  if (has_mail()) return false;
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    if (!sources_[index].pollable->arm()) return false;
  }
  // An alarm that is set too early stays: one empty wake-up costs less than setting it for every operation.
  if (!schedule_.empty() && schedule_.begin()->first < alarm_time_) {
    alarm_time_ = schedule_.begin()->first;
    alarm_.set(alarm_time_);
  }
  return true;
}

void EventLoop::check_or_sleep(TimePoint limit) {
  int timeout_ms = 0;
  if (spinner_.exhausted()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(limit - Clock::now()).count();
    if (left > 0 && prepare_to_sleep()) {
      timeout_ms = limit == never ? -1 : static_cast<int>(std::min<std::int64_t>(left, INT_MAX));
      if (sleep_) sleep_(std::exchange(timeout_ms, 0));
    }
  }
  check(timeout_ms);
}

void EventLoop::check(int timeout_ms) {
  turns_to_check_ = turns_per_check;
  const std::span<epoll_event> ready = epoll_.wait(events_, timeout_ms);
  for (epoll_event& event : ready) {
    void* const tag = event.data.ptr;
    event.data.ptr = nullptr;
    if (tag == &alarm_) {
      alarm_time_ = never;
      alarm_.set(never);
    } else if (tag == mailbox_.get()) {
      mailbox_->wakeup_.clear();
    } else if (tag != nullptr) {
      const std::function<void()> callback = static_cast<Watch*>(tag)->on_readable_;
      callback();
    }
  }
  const bool had_mail = mailbox_->has_mail_;
  if (had_mail) read_mail();
  // What has arrived is taken in before any deadline is judged.
  if ((had_mail || !ready.empty()) && poll_sources()) expect_work();
  if (run_timers() && poll_sources()) expect_work();  // What they scheduled is posted.
}

// The descriptor may stay readable, which costs one empty wake-up later. A stream of mail doesn't put off the timers.
void EventLoop::take_mail() {
  turns_to_check_ -= busy_turn_weight;
  if (turns_to_check_ <= 0) return check(0);
  read_mail();
  flush();
}

void EventLoop::read_mail() {
  std::vector<std::function<void()>> steps;
  {
    const std::lock_guard lock(mailbox_->mutex_);
    mailbox_->has_mail_ = false;
    steps.swap(mailbox_->steps_);
  }
  for (std::function<void()>& step : steps) {
    try {
      std::exchange(step, nullptr)();
    } catch (const std::exception& error) {
      log(LogLevel::error, "a queued step failed: {}", error.what());
    }
  }
}

bool EventLoop::run_timers() {
  if (schedule_.empty()) return false;
  const TimePoint now = Clock::now();
  bool ran = false;
  while (!schedule_.empty() && schedule_.begin()->first <= now) {
    Timer& timer = *schedule_.begin()->second;
    timer.cancel();
    const std::function<void()> callback = timer.on_time_;
    callback();
    ran = true;
  }
  return ran;
}

Watch::Watch(EventLoop& loop, int fd, std::function<void()> on_readable)
    : loop_(loop), fd_(fd), on_readable_(std::move(on_readable)) {
  loop_.epoll_.add(fd_, EPOLLIN, this);
}

Watch::~Watch() {
  loop_.epoll_.remove(fd_);
  for (epoll_event& event : loop_.events_) {
    if (event.data.ptr == this) event.data.ptr = nullptr;
  }
}

void Timer::set(TimePoint when) {
  cancel();
  if (when == never) return;
  if (spare_) {
    spare_.key() = when;
    entry_ = loop_.schedule_.insert(std::move(spare_));
  } else {
    entry_ = loop_.schedule_.emplace(when, this);
  }
  when_ = when;
}

void Timer::cancel() {
  if (std::exchange(when_, never) != never) spare_ = loop_.schedule_.extract(entry_);
}

}  // namespace longarm::loop
