#pragma once

#include "server/loop_thread.hpp"
#include "server/session.hpp"

namespace longarm::detail {

/// A thread that serves its share of the clients. Its methods are for other threads.
class Worker {
 public:
  /// Makes and fills its queues on the calling thread, so that what can't be had is thrown from here.
  Worker(ServerState& state, SessionHost& server, const Budget& budget,
         const std::vector<TenantDomain>& tenant_domains);
  ~Worker();

  /// Drops an earlier attempt that names the same predecessor, if that is still waiting.
  void admit(AdmittedClient admission);
  /// Returns when those of these sessions that it has are gone.
  void disconnect(const std::vector<std::uint64_t>& session_ids);
  /// The same, but it returns at once, and lets go of `done` afterwards.
  void start_disconnecting(const std::vector<std::uint64_t>& session_ids, std::shared_ptr<void> done);
  /// Returns when the tenant's domain has its queues, or throws what can't be had.
  void add_domain(const TenantDomain& tenant_domain, const Budget& budget);
  /// Drops the tenant's domain's clients and queues, soon.
  void drop_domain(const TenantDomain& tenant_domain);
  /// Returns when all that was asked before is done, and the clients that the policy doesn't allow are gone.
  void follow(const std::shared_ptr<const Policy>& policy);
  void drop_recent_buffers();
  void describe(ServerStatus& status) const;

  [[nodiscard]] bool is_this_thread() const { return LoopThread::current() == &loop_; }
  /// Ends the thread and drops its clients.
  void stop();

 private:
  AdmittedClient take_waiting(std::uint64_t place);
  void accept(AdmittedClient admission);
  Counters& counters_of(const std::string& token);

  Reclaimer& reclaimer_;
  std::shared_ptr<const Policy> policy_;
  mutable std::mutex counters_mutex_;         // Guards the map, and not its counters.
  std::map<std::string, Counters> counters_;  // By token.
  loop::EventLoop loop_;
  std::vector<std::unique_ptr<ServerQueues>> server_queues_;
  CallContext calls_;
  SessionContext context_;

  std::mutex waiting_mutex_;
  /// By predecessor, or else by the client's own ID. Each has one step in the loop's mailbox.
  std::unordered_map<std::uint64_t, AdmittedClient> waiting_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Session>> sessions_;
  std::optional<LoopThread> thread_;
};

}  // namespace longarm::detail
