#pragma once

#include "client/connect/peer.hpp"
#include "memory/gpu/stream_fence.hpp"

namespace longarm::detail {

/// An operation on GPU memory. It begins once the work on the memory's streams is done, and is then a state machine
/// that a timer of the client's loop drives.
class FencedTask : public Task, protected TaskObserver {
 public:
  /// Joins `list`, whose owner gives it up on closing.
  Task& start(IntrusiveList<Task>& list);

 protected:
  FencedTask(Peer& peer, const std::optional<Duration>& timeout);

  /// Notes the memory's stream, keeps the memory if it is pinned, and returns it settled.
  Bytes admit(ConstBytes bytes);

  /// Does what can be done now. What it throws gives the task up.
  virtual void advance() = 0;
  void advance_by(TimePoint when) { timer_.set_no_later_than(when); }
  void advance_soon() { advance_by(TimePoint()); }
  void on_end() override;

  [[nodiscard]] Peer& peer() const { return *peer_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] TimePoint started() const { return started_; }

 private:
  /// An inner task has ended, somewhere that nothing may be posted or destroyed.
  void on_task_ended() final { advance_soon(); }
  void step();

  std::shared_ptr<Peer> peer_;
  Duration timeout_;
  TimePoint started_ = Clock::now();
  memory::StreamFence fence_;
  LeaseList leases_;
  loop::Timer timer_;
};

}  // namespace longarm::detail
