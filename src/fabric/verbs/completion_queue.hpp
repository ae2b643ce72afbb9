#pragma once

#include <array>
#include <deque>
#include <queue>
#include <unordered_map>

#include "base/epoll.hpp"
#include "fabric/queues.hpp"
#include "fabric/verbs/device.hpp"

namespace longarm::fabric::verbs {

class VerbsQueuePair;
struct Endpoint;

/// What a work request is for: the high half of its id, since a failed completion has no opcode.
/// The low half is a receive's id.
enum class Purpose : std::uint32_t {
  part,           ///< Not the last of its batch.
  batch,          ///< Ends a batch.
  reading_batch,  ///< Ends an iWARP batch that isn't done until a READ is answered.
  probe,
  nudge,
  receive,
  shared_receive,
};

constexpr std::uint64_t work_id(Purpose purpose, std::uint32_t receive_id = 0) {
  return std::uint64_t{static_cast<std::uint32_t>(purpose)} << 32U | receive_id;
}

/// A completion queue's objects in the kernel. An abandoned connect can keep them for a while after it.
struct QueueHandles {
  std::shared_ptr<VerbsDevice> device;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel;
  OwnedCq cq;
};

/// Completions name a queue pair by its number, which devices reuse. So the device's queue is emptied into `ready_`
/// whenever a queue pair comes or goes, and there entries carry tickets.
class VerbsCompletionQueue final : public CompletionQueue {
 public:
  VerbsCompletionQueue(std::shared_ptr<VerbsDevice> device, std::uint32_t entries);
  VerbsCompletionQueue(const VerbsCompletionQueue&) = delete;
  VerbsCompletionQueue& operator=(const VerbsCompletionQueue&) = delete;
  ~VerbsCompletionQueue() override;

  [[nodiscard]] std::uint32_t capacity() const override { return capacity_; }
  std::size_t poll(std::span<Completion> into) override;
  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  void service() override;
  bool arm() override;

  [[nodiscard]] const std::shared_ptr<QueueHandles>& handles() const { return handles_; }

 private:
  friend class VerbsQueuePair;

  /// One link of the chain that all queue pairs post with.
  struct Link {
    ibv_send_wr request;
    ibv_sge buffer;
  };
  struct Ready {
    Completion completion;
    Ticket ticket = 0;
    bool shared = false;  ///< It holds a shared receive.
  };
  /// The connects to one listener. If thousands shook hands at once, each would take so long that all timed out.
  struct Line {
    unsigned under_way = 0;
    std::deque<Ticket> waiting;
  };
  using Nudge = std::pair<TimePoint, Ticket>;

  // data_path.cpp
  void find_recent(std::uint32_t number);
  bool translate(const ibv_wc& done, Completion& into);
  bool translate_unusual(const ibv_wc& done, VerbsQueuePair* pair, Completion& into);
  std::size_t translate_all(int count, Completion* into);
  bool has_backlog();
  std::size_t take_ready(std::span<Completion> into);
  void drain();
  void report(const Ready& ready);

  // completion_queue.cpp
  VerbsQueuePair* find(Ticket ticket);
  void make_room_for(std::uint32_t send_slots);
  Ticket enrol(VerbsQueuePair& pair, std::uint32_t number);
  void withdraw(Ticket ticket);
  std::shared_ptr<Line> line_for(const SocketAddress& peer);
  void advance(Line& line);
  void take_completion_event();
  void take_connection_events();
  void take_notices();
  void break_down(const std::string& reason);

  // liveness.cpp
  void start_ticking();
  void take_alarm();
  void set_alarm();
  void request_probe(Ticket ticket);
  [[nodiscard]] bool can_probe() const;
  void send_probes();
  void request_nudge(Ticket ticket, TimePoint when);

  std::shared_ptr<QueueHandles> handles_;
  ibv_cq* cq_ = nullptr;
  std::uint32_t capacity_ = 0;
  bool backlog_ = false;   ///< `ready_` or `probes_due_` may hold something.
  bool sleeping_ = false;  ///< The owner has armed, and not polled since.
  bool notifying_ = false;
  std::uint32_t recent_number_ = 0;
  VerbsQueuePair* recent_ = nullptr;
  std::unordered_map<std::uint32_t, VerbsQueuePair*> pairs_;
  std::vector<Link> chain_;
  Link lone_{};  ///< For a batch of one.
  std::array<ibv_wc, 32> polled_{};
  std::vector<Ready> ready_;
  std::size_t ready_taken_ = 0;

  /// Counts only the ticks that this thread was there for, so that its own absence is never a peer's silence.
  std::uint32_t tick_ = 0;
  TimePoint next_tick_ = never;
  std::uint32_t own_entries_free_ = 0;
  std::deque<Ticket> probes_due_;
  std::priority_queue<Nudge, std::vector<Nudge>, std::greater<>> nudges_;

  std::uint32_t enrolled_ = 0;
  std::unordered_map<std::string, std::weak_ptr<Line>> lines_;
  std::string failure_;  ///< Why no queue pair can work here any more.
  /// iWARP connects that were given up. Destroying one would block until the peer answers or its time runs out.
  std::unordered_map<Ticket, std::shared_ptr<Endpoint>> abandoned_;
  std::shared_ptr<EventChannel> events_ = std::make_shared<EventChannel>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Alarm alarm_;
  Epoll epoll_;
};

class VerbsReceiveQueue final : public SharedReceiveQueue {
 public:
  struct Handles {
    std::shared_ptr<QueueHandles> completions;
    Owned<ibv_srq, ibv_destroy_srq> srq;
  };

  VerbsReceiveQueue(const VerbsCompletionQueue& completions, std::uint32_t depth);
  void post(std::span<const Receive> receives) override;
  [[nodiscard]] const std::shared_ptr<Handles>& handles() const { return handles_; }

 private:
  std::shared_ptr<Handles> handles_;
};

}  // namespace longarm::fabric::verbs
