#pragma once
// One thread's waiting: it spins on completion queues while they are busy, and sleeps when they aren't.

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "base/epoll.hpp"
#include "loop/spinner.hpp"

namespace longarm::loop {

/// Takes work for a loop from any thread. It may outlive the loop.
class Mailbox {
 public:
  /// Returns false, and drops the work, if the loop has gone.
  bool post(std::function<void()> work) { return add(std::move(work), true); }
  /// The same with no system call, from the loop's only thread, which is known to be awake.
  bool post_from_inside(std::function<void()> work) { return add(std::move(work), false); }

 private:
  friend class EventLoop;
  bool add(std::function<void()> work, bool wake);

  std::mutex mutex_;
  std::vector<std::function<void()>> steps_;
  bool closed_ = false;
  std::atomic<bool> has_mail_ = false;
  Wakeup wakeup_;
};

/// What the loop spins on.
class Pollable {
 public:
  /// Returns whether there was work.
  virtual bool poll() = 0;
  /// Arranges for a watched descriptor to show the next work. Returns false if there is work already.
  virtual bool arm() = 0;
  /// Posts what has been scheduled, and takes nothing in.
  virtual void flush() {}

 protected:
  ~Pollable() = default;
};

class Timer;
class Watch;

/// It is never entered from one of its own callbacks, and outlives its timers and watches.
class EventLoop {
 public:
  EventLoop();
  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  ~EventLoop();

  /// Does the work at hand. After a spell with none, it first sleeps until there is some, or until `limit`.
  void turn(TimePoint limit = never) {
    if (sole_source_ != nullptr ? sole_source_->poll() : poll_lively_sources()) {
      spinner_.hit();
      turns_to_check_ -= busy_turn_weight;
    } else {
      turns_to_check_ = spinner_.miss() ? turns_to_check_ - 1 : 0;
    }
    if (has_mail()) [[unlikely]] {
      take_mail();
    } else if (turns_to_check_ <= 0) {
      check_or_sleep(limit);
    }
  }
  /// Looks at everything once, without sleeping.
  void poll();
  /// Spins from here, because an answer is due soon.
  void expect_work() { spinner_.restart(); }
  /// Sleeps as soon as the work at hand is done.
  void expect_no_work() { spinner_.rest(); }

  /// For a source that has work to post, which a turn would do anyway.
  void request_flush() { flush_due_ = true; }
  [[nodiscard]] bool flush_due() const { return flush_due_; }
  /// Posts what the sources have scheduled.
  void flush();
  /// Replaces the sleep in `turn`. `sleep` returns once `fd` is readable, or sooner; a timeout of -1 is none.
  /// While it runs, other threads may use the loop in any way but to sleep in it.
  void sleep_with(std::function<void(int timeout_ms)> sleep) { sleep_ = std::move(sleep); }

  /// Makes `fd` readable when next there is work. Returns false if there is some already.
  bool prepare_to_sleep();
  [[nodiscard]] int fd() const { return epoll_.fd(); }
  /// Makes `fd` readable now.
  void wake() const { mailbox_->wakeup_.signal(); }

  [[nodiscard]] const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  /// Refuses further mail, and drops what is unread.
  void close_mailbox();

  void add(Pollable& source);
  void remove(Pollable& source);

 private:
  friend class Timer;
  friend class Watch;
  using Schedule = std::multimap<TimePoint, Timer*>;

  // Descriptors and timers cost a system call, so a spinning loop looks at them only now and then.
  static constexpr int turns_per_check = 256;
  static constexpr int busy_turn_weight = 4;  // Busy turns are long, so fewer of them may pass.

  struct Source {
    Pollable* pollable;
    std::uint64_t idle_polls = 0;

    bool poll() {
      const bool worked = pollable->poll();
      idle_polls = worked ? 0 : idle_polls + 1;
      return worked;
    }
  };

  bool poll_sources() {
    if (sole_source_ != nullptr) return sole_source_->poll();
    bool worked = false;
    for (std::size_t index = 0; index < sources_.size(); ++index) worked |= sources_[index].poll();
    return worked;
  }
  bool poll_lively_sources();
  void check_or_sleep(TimePoint limit);
  void check(int timeout_ms);
  [[nodiscard]] bool has_mail() const { return mailbox_->has_mail_.load(std::memory_order_relaxed); }
  void take_mail();
  void read_mail();
  /// Returns whether any was due.
  bool run_timers();

  Epoll epoll_;
  Alarm alarm_;
  TimePoint alarm_time_ = never;
  Schedule schedule_;
  std::shared_ptr<Mailbox> mailbox_;
  std::deque<Source> sources_;
  std::size_t next_idle_source_ = 0;
  Pollable* sole_source_ = nullptr;  // If there is just one.
  std::array<epoll_event, 64> events_{};
  Spinner spinner_;
  int turns_to_check_ = 0;
  bool flush_due_ = false;
  std::function<void(int)> sleep_;
};

/// Calls back while a descriptor is readable. The callback may destroy the watch. It goes before the descriptor.
class Watch {
 public:
  Watch(EventLoop& loop, int fd, std::function<void()> on_readable);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

 private:
  friend class EventLoop;

  EventLoop& loop_;
  int fd_;
  std::function<void()> on_readable_;
};

/// Calls back once, at or after a set time. The callback may destroy the timer.
class Timer {
 public:
  Timer(EventLoop& loop, std::function<void()> on_time) : loop_(loop), on_time_(std::move(on_time)) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  void set(TimePoint when);
  void set_no_later_than(TimePoint when) {
    if (when < when_) set(when);
  }
  void cancel();
  /// In the callback: the time that it was set for.
  [[nodiscard]] TimePoint was_due() const { return spare_.key(); }

 private:
  friend class EventLoop;

  EventLoop& loop_;
  std::function<void()> on_time_;
  TimePoint when_ = never;
  EventLoop::Schedule::iterator entry_;   // Valid unless `when_` is `never`.
  EventLoop::Schedule::node_type spare_;  // Kept, so that setting it again doesn't allocate.
};

}  // namespace longarm::loop
