#pragma once

#include "server/calls/recent_buffers.hpp"
#include "server/loop_thread.hpp"
#include "server/session.hpp"

namespace longarm::detail {

/// A thread that serves its share of the clients.
class Worker {
 public:
  /// Makes and fills its queues on the calling thread, so that what can't be had is thrown from here.
  Worker(ServerState& state, const Budget& budget, const std::vector<std::shared_ptr<memory::Domain>>& domains);
  ~Worker();

  // From any thread.

  /// Drops an earlier attempt that names the same predecessor, if that is still waiting.
  void admit(Admission admission);
  /// Returns when no connection has a revoked region open. Not from a server thread.
  void cut_off_revoked();
  /// Lets go of a device that is being removed.
  void drop_device(const memory::Domain& domain);
  void drop_recent_buffers();
  void describe(ServerStatus& status) const;

  // From its own thread.

  [[nodiscard]] ServerState& state() const { return state_; }
  loop::EventLoop& loop() { return loop_; }
  Counters& counters() { return counters_; }
  Handlers::View& handlers() { return handlers_; }

  SpareCalls& spare_calls() { return spare_calls_; }
  RecentBuffers& recent_buffers() { return recent_buffers_; }
  void forget(std::uint64_t session_id) { sessions_.erase(session_id); }
  void answered(CallState& call);

  /// Takes bytes from the thread's quota for input, or puts the queue in line for them.
  /// Small calls that fit may pass those who are in line for much.
  bool charge(CallQueue& queue, std::uint64_t bytes, bool may_pass);
  /// Output has a quota of the same size. It exists already, so it is later calls that wait for it.
  void charge_output(std::uint64_t bytes) { output_held_ += bytes; }
  void refund(const Charge& charge);
  void leave_line(CallQueue& queue);

 private:
  Admission take_waiting(std::uint64_t place);
  void accept(Admission admission);
  void call_next_in_line();
  void expel_stalled();
  [[nodiscard]] Duration stall_check_period() const;

  ServerState& state_;
  Counters counters_;
  Handlers::View handlers_;
  loop::EventLoop loop_;
  std::vector<std::unique_ptr<ServerLane>> lanes_;

  std::uint64_t quota_;
  std::atomic<std::uint64_t> held_ = 0;
  std::uint64_t output_held_ = 0;
  SpareCalls spare_calls_;
  RecentBuffers recent_buffers_;
  IntrusiveList<CallQueue> line_;
  loop::Timer stall_check_;

  std::mutex waiting_mutex_;
  std::unordered_map<std::uint64_t, Admission> waiting_;  // By predecessor, or else by its own ID. One letter for each.
  std::unordered_map<std::uint64_t, std::unique_ptr<Session>> sessions_;
  std::optional<LoopThread> thread_;
};

}  // namespace longarm::detail
