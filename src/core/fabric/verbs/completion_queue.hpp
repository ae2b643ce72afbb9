#pragma once

#include <array>
#include <unordered_map>

#include "base/epoll.hpp"
#include "fabric/queues.hpp"
#include "fabric/verbs/connect_throttle.hpp"
#include "fabric/verbs/device.hpp"
#include "fabric/verbs/probe_schedule.hpp"

namespace longarm::fabric::verbs {

/// A completion queue's objects in the kernel. An abandoned connect can keep them for a while after it.
struct QueueHandles {
  std::shared_ptr<VerbsDevice> device;
  ForeignDescriptor closed_in_children;
  Owned<ibv_comp_channel, &RdmaCore::ibv_destroy_comp_channel> channel;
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

  // For its queue pairs.

  /// One link of the chain of work requests that they all post with.
  struct Link {
    ibv_send_wr request;
    ibv_sge buffer;
  };
  [[nodiscard]] Link* chain() { return chain_.data(); }
  /// For a batch of one.
  [[nodiscard]] Link& lone_link() { return lone_; }

  [[nodiscard]] const std::shared_ptr<QueueHandles>& handles() const { return handles_; }
  [[nodiscard]] const std::shared_ptr<EventChannel>& events() const { return events_; }
  [[nodiscard]] const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }
  ProbeSchedule& probes() { return probes_; }
  ConnectThrottle& throttle() { return throttle_; }

  /// Lengthens the chain for a new queue pair. Throws `no_device` if the queue has broken down.
  void make_room_for(std::uint32_t send_slots);
  Ticket enrol(QueueMember& member, std::uint32_t number);
  void withdraw(Ticket ticket) { members_.remove(ticket); }
  /// Keeps the objects of an iWARP connect that was given up until its outcome is known: destroying them sooner would
  /// block until the peer answers or its time runs out.
  void keep_until_answered(Ticket ticket, std::shared_ptr<void> objects) {
    abandoned_.emplace(ticket, std::move(objects));
  }

  /// The probe is sent by a later `poll`.
  void request_probe(Ticket ticket);
  /// Queues a completion for the owner, and wakes it.
  void report(const Ready& ready);
  /// Moves all that the device has completed into `ready_`.
  void drain();
  /// Closes every queue pair, and refuses new ones.
  void break_down(const std::string& reason);

 private:
  // polling.cpp
  bool translate(const ibv_wc& done, Completion& into);
  std::size_t translate_all(int count, Completion* into);
  bool has_backlog();
  std::size_t take_ready(std::span<Completion> into);

  // completion_queue.cpp
  void take_completion_event();
  void take_connection_events();
  void take_notices();

  std::shared_ptr<QueueHandles> handles_;
  ibv_cq* cq_ = nullptr;
  std::uint32_t capacity_ = 0;
  bool backlog_ = false;   ///< `ready_` may hold something, or probes may be due.
  bool sleeping_ = false;  ///< The owner has armed, and not polled since.
  bool notifying_ = false;
  MemberTable members_;
  ProbeSchedule probes_{members_};
  ConnectThrottle throttle_{members_};
  std::vector<Link> chain_;
  Link lone_{};
  std::array<ibv_wc, 32> polled_{};
  std::vector<Ready> ready_;
  std::size_t ready_taken_ = 0;

  std::string failure_;  ///< Why no queue pair can work here any more.
  std::unordered_map<Ticket, std::shared_ptr<void>> abandoned_;
  std::shared_ptr<EventChannel> events_ = std::make_shared<EventChannel>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Epoll epoll_;
};

class VerbsReceiveQueue final : public SharedReceiveQueue {
 public:
  struct Handles {
    std::shared_ptr<QueueHandles> completions;
    Owned<ibv_srq, &RdmaCore::ibv_destroy_srq> srq;
  };

  VerbsReceiveQueue(const VerbsCompletionQueue& completions, std::uint32_t depth);
  void post(std::span<const Receive> receives) override;
  [[nodiscard]] const std::shared_ptr<Handles>& handles() const { return handles_; }

 private:
  std::shared_ptr<Handles> handles_;
};

}  // namespace longarm::fabric::verbs
