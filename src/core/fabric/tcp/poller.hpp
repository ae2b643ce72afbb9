#pragma once

#include <array>
#include <map>

#include "base/epoll.hpp"
#include "fabric/tcp/sender.hpp"

namespace longarm::fabric::tcp {

class Connection;

/// A completion queue. It runs one thread's connections inside `poll`, and lends them its buffers.
///
/// A connection that has the thread to itself is polled directly, outside the epoll set. That saves a system
/// call on each message; the set is then checked now and then. So it is while connections with rings are awake.
class Poller final : public CompletionQueue {
  using Timers = std::multimap<TimePoint, Connection*>;

 public:
  /// A connection's one timer. Setting it allocates nothing.
  class Timer {
   public:
    explicit Timer(Connection& connection) {
      Timers maker{{never, &connection}};
      idle_ = maker.extract(maker.begin());
    }
    [[nodiscard]] bool is_set() const { return idle_.empty(); }

   private:
    friend class Poller;
    Timers::node_type idle_;
    Timers::iterator place_;
  };

  Poller(KeyTable& keys, std::uint32_t capacity);

  [[nodiscard]] std::uint32_t capacity() const override { return capacity_; }
  std::size_t poll(std::span<Completion> into) override;
  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  void service() override;
  bool arm() override;

  // For its connections.

  [[nodiscard]] const Epoll& epoll() const { return epoll_; }
  KeyReader& keys() { return keys_; }
  Fifo<Event>& events() { return events_; }
  SendBatch& outgoing() { return outgoing_; }
  Stash& stash() { return stash_; }
  Bytes scratch() { return {scratch_.get(), scratch_size}; }

  void schedule(Timer& timer, TimePoint when);
  /// Call it after making events outside `poll`.
  void wake_if_needed() noexcept {
    if (armed_ && !events_.empty()) wake();
  }
  [[nodiscard]] bool is_armed() const { return armed_; }
  void stop_polling_directly();
  /// Looks at the connection's rings in each poll, until it has been idle for a while or the poller is armed.
  void spin_on(Connection& connection);
  /// The connection gets no more turns.
  void forget(Connection& connection) noexcept;
  /// Takes back what a connection reported. Shared receives that it filled become `discarded`.
  void drop_events(StreamId stream, bool shared_receives) noexcept;

 private:
  static constexpr std::size_t scratch_size = 64 * 1024;

  struct Awake {
    Connection* connection;
    std::size_t idle_polls;
  };

  std::size_t run_connections(std::size_t room);
  std::size_t run_rings_or_sockets(std::size_t room);
  std::size_t run_rings(std::size_t room);
  [[nodiscard]] bool owner_goes_next(std::uint32_t events_before_turn, std::size_t room) const;
  bool put_to_sleep(std::size_t index);
  void look_for_ready();
  void adjust_turn_size(bool thread_is_shared);
  void note_turn(Connection& connection);
  void run_timers();
  void cancel(Timer& timer) noexcept;
  void wake() noexcept;
  void disarm();

  const std::uint32_t capacity_;
  Epoll epoll_;
  Wakeup wakeup_;
  Alarm alarm_;
  KeyReader keys_;
  Fifo<Event> events_;
  SendBatch outgoing_;
  Stash stash_;
  std::unique_ptr<std::byte[]> scratch_{new std::byte[scratch_size]};

  std::array<epoll_event, 64> found_{};
  std::span<epoll_event> ready_;  ///< Those of `found_` that have yet to take their turn.

  Connection* direct_ = nullptr;
  const Connection* latest_ = nullptr;
  std::uint32_t streak_ = 0;  ///< Turns in a row that `latest_` has had.
  std::uint32_t polls_until_look_ = 0;
  std::uint32_t short_turns_left_ = 0;

  std::vector<Awake> awake_;
  std::size_t next_awake_ = 0;
  std::ptrdiff_t polls_until_sockets_ = 0;
  std::uint32_t eager_looks_left_ = 0;

  Timers timers_;
  TimePoint alarm_at_ = never;
  bool backlog_ = false;  ///< The last poll had more to give than there was room for.
  bool armed_ = false;
  bool woken_ = false;
};

}  // namespace longarm::fabric::tcp
