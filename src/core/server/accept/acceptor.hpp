#pragma once

#include "server/accept/authenticator.hpp"
#include "server/accept/listeners.hpp"
#include "server/worker.hpp"

namespace longarm::detail {

/// A running server: the thread that answers connection requests and hands clients to workers, and those workers.
class Acceptor final : SessionHost {
 public:
  /// Listens and makes every queue, but answers nobody yet.
  explicit Acceptor(ServerState& state);
  ~Acceptor();

  void open();
  /// Returns when these sessions are gone. Not from a server thread.
  void disconnect(const std::vector<std::uint64_t>& session_ids) const;
  /// As `Server::set_tokens`. Not from a server thread.
  void change_policy(const std::shared_ptr<const Policy>& policy);
  /// Whether the calling thread is one of this server's.
  [[nodiscard]] bool owns_this_thread() const;
  /// Ends all its threads but the calling one, and drops their clients.
  void stop_other_threads();

  [[nodiscard]] const Listeners& listeners() const { return listeners_; }
  /// Thread-safe.
  void describe(ServerStatus& status) const;

 private:
  wire::LinksReply links() override;
  void start_disconnecting(const std::vector<std::uint64_t>& session_ids, std::shared_ptr<void> done) override;
  void run_in_background(std::function<void()> job) override;

  void answer(std::unique_ptr<fabric::ConnectRequest> request, memory::Domain& domain);
  void judge(AdmittedClient& admission, const memory::Domain& domain);
  void agree_depths(const wire::Hello& hello, const fabric::Capabilities& device, wire::Answer& answer) const;
  [[nodiscard]] std::optional<fabric::PresharedKey::Key> find_key(const fabric::PresharedKey::Identity& identity) const;
  void note_refusal(const AdmittedClient& admission);
  void add_device(const std::shared_ptr<memory::Domain>& domain);
  void drop_device(const memory::Domain& domain);
  // These are under `domains_mutex_`.
  /// Gives each tenant a tenant's domain on each device, unless it has one. If it throws, some may lack their queues.
  void add_domains(const std::shared_ptr<const Policy>& policy);
  void drop_domains(const std::function<bool(const TenantDomain&)>& unwanted);
  void sweep_buffers();

  ServerState& state_;
  TimePoint started_ = Clock::now();
  Counters counters_;
  Authenticator authenticator_;
  Budget budget_;
  std::mutex domains_mutex_;  // No worker takes it.
  std::vector<std::shared_ptr<memory::Domain>> devices_;
  std::vector<TenantDomain> tenant_domains_;
  loop::EventLoop loop_;
  Listeners listeners_;
  std::optional<LocalListener> local_listener_;
  loop::Timer sweep_;
  std::mutex links_mutex_;
  wire::LinksReply links_;
  TimePoint links_expire_;
  ThreadPool helpers_{"longarm-pin", 4, ThreadPool::Ending::finish};
  std::vector<std::unique_ptr<Worker>> workers_;
  std::optional<StatusPage::Running> running_;  // Made and destroyed on the thread.
  std::optional<LoopThread> thread_;
};

}  // namespace longarm::detail
