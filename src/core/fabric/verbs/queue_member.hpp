#pragma once
// A queue pair as its completion queue sees it. The queue depends on this interface, and never on the queue pair.

#include <unordered_map>

#include "fabric/queues.hpp"
#include "fabric/verbs/adapter.hpp"

namespace longarm::fabric::verbs {

/// What a work request is for: the high half of its id, since a failed completion has no opcode.
/// The low half is a receive's id.
enum class Purpose : std::uint32_t {
  part,           ///< Not the last of its batch.
  batch,          ///< Ends a batch.
  reading_batch,  ///< Ends an iWARP batch that isn't done until a READ is answered.
  probe,
  nudge,  ///< An empty WRITE that makes Soft-iWARP read the frames that it has overlooked.
  receive,
  shared_receive,
};

constexpr std::uint64_t work_id(Purpose purpose, std::uint32_t receive_id = 0) {
  return std::uint64_t{static_cast<std::uint32_t>(purpose)} << 32U | receive_id;
}

inline Purpose purpose_of(const ibv_wc& done) { return static_cast<Purpose>(done.wr_id >> 32U); }

/// A completion that waits to be polled, outside the device's queue.
struct Ready {
  Completion completion;
  Ticket ticket = 0;
  bool shared = false;  ///< It holds a shared receive.
};

/// The usual completions are accounted for inline. All else is an event, which the queue pair handles.
class QueueMember {
 public:
  [[nodiscard]] Ticket ticket() const { return ticket_; }
  [[nodiscard]] bool is_open() const { return state_ == State::open; }

  /// Takes a successful completion while it is open. Returns whether the owner is to see `into`.
  bool take(const ibv_wc& done, std::uint32_t tick, Completion& into) {
    const Purpose purpose = purpose_of(done);
    if (purpose <= Purpose::reading_batch) {
      if (batches_done_ < trust_sends_until_ || done.opcode == IBV_WC_RDMA_READ) note_life(tick);
      if (purpose == Purpose::part) {
        ++parts_done_;
        return false;
      }
      if (purpose == Purpose::reading_batch) --reading_batches_;
      ++batches_done_;
      into = {.kind = Completion::Kind::batch, .owner = owner_};
      return true;
    }
    if (purpose >= Purpose::receive) {
      note_life(tick);
      into = {Completion::Kind::received, static_cast<std::uint32_t>(done.wr_id), done.byte_len, owner_};
      return true;
    }
    on_own_work_done(purpose, done);
    return false;
  }

  /// What becomes of a completion that has failed, or that comes while it isn't open.
  enum class Outcome : std::uint8_t { delivered, kept_for_later, dropped };
  virtual Outcome take_unusual(const ibv_wc& done, Completion& into) = 0;

  virtual void on_event(CmEvent event) = 0;
  virtual void on_connect_failed(int number) = 0;
  virtual void on_fault(std::string_view detail) = 0;
  virtual void close(CloseReason::Cause cause, std::string detail) = 0;

  /// From `ConnectThrottle`: it may start its handshake.
  virtual void start_handshake() = 0;

  // From `ProbeSchedule`.
  virtual void on_tick() = 0;
  virtual void send_probe() = 0;
  virtual void send_nudge(TimePoint now) = 0;

 protected:
  enum class State : std::uint8_t {
    connecting,
    open,
    failing,  ///< An iWARP stream has ended, and the connection manager is about to say how.
    closed,
  };

  QueueMember(void* owner, bool trusts_sends) : owner_(owner), trust_sends_until_(trusts_sends ? UINT64_MAX : 0) {}
  ~QueueMember() = default;

  virtual void on_own_work_done(Purpose purpose, const ibv_wc& done) = 0;
  void note_life(std::uint32_t tick) {
    heard_at_ = tick;
    ever_heard_ = true;
  }

  void* owner_;
  State state_ = State::connecting;
  bool ever_heard_ = false;
  std::uint32_t heard_at_ = 0;  ///< In ticks.
  std::uint32_t reading_batches_ = 0;
  std::uint64_t batches_done_ = 0;
  std::uint64_t parts_done_ = 0;
  /// A finished write or send is a sign of life while fewer batches than this are done.
  std::uint64_t trust_sends_until_;
  Ticket ticket_ = 0;
};

/// The members of one completion queue.
class MemberTable {
 public:
  Ticket add(QueueMember& member, std::uint32_t number) {
    by_number_[number] = &member;
    return Ticket{++added_} << 32U | number;
  }
  void remove(Ticket ticket) {
    by_number_.erase(static_cast<std::uint32_t>(ticket));
    recent_ = nullptr;
  }

  /// Null if it has gone, even if another has its number now.
  [[nodiscard]] QueueMember* find(Ticket ticket) const {
    QueueMember* member = look_up(static_cast<std::uint32_t>(ticket));
    return member != nullptr && member->ticket() == ticket ? member : nullptr;
  }
  /// Completions come in runs from one queue pair, so the latest answer is kept.
  QueueMember* with_number(std::uint32_t number) {
    if (recent_ == nullptr || number != recent_number_) [[unlikely]] {
      recent_ = look_up(number);
      recent_number_ = number;
    }
    return recent_;
  }
  [[nodiscard]] const std::unordered_map<std::uint32_t, QueueMember*>& all() const { return by_number_; }

 private:
  [[nodiscard]] QueueMember* look_up(std::uint32_t number) const;

  QueueMember* recent_ = nullptr;
  std::uint32_t recent_number_ = 0;
  std::uint32_t added_ = 0;
  std::unordered_map<std::uint32_t, QueueMember*> by_number_;
};

}  // namespace longarm::fabric::verbs
