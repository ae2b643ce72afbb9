#pragma once

#include "registry/announcement.hpp"
#include "registry/hosted/host.hpp"
#include "registry/registry.hpp"
#include "server/accept/acceptor.hpp"
#include "server/file_monitor.hpp"

namespace longarm::detail {

/// A server from construction to destruction: it starts and stops the threads, and runs what has to wait for them.
///
/// The program's code (handlers, and the destructors of owners and handlers) never runs under a lock of its own,
/// so that code may call any method, or destroy the server.
class ServerCore {
 public:
  explicit ServerCore(ServerOptions options);
  ServerCore(const ServerCore&) = delete;
  ServerCore& operator=(const ServerCore&) = delete;
  ~ServerCore() { shut_down(); }

  /// Stops the server for its handle's destructor, on any thread. In a forked child it does nothing.
  static void abandon(const std::shared_ptr<ServerCore>& core) noexcept;
  /// Throws `invalid_argument` in a forked child.
  void check_process() const;

  void publish(std::string_view name, const Region& region);
  void publish_folder(std::string_view name, const std::map<std::string, Region>& regions, bool keep_others);
  void unpublish(std::string_view name) { state_.catalog.unpublish(name); }
  [[nodiscard]] std::optional<Access> access_of(std::string_view token, std::string_view name) const;
  bool revoke(std::string_view name);
  bool revoke(const RegionMemory& memory);
  void handle(std::string_view method, Server::Handler handler, const HandlerOptions& options);
  [[nodiscard]] Buffer allocate(std::size_t size) const;
  [[nodiscard]] Buffer pin(Bytes memory, std::shared_ptr<const void> owner);

  void set_tokens(std::string_view token, const NamedTokens& tokens);
  [[nodiscard]] const std::shared_ptr<registry::Announcement>& announcement() const { return announcement_; }
  void start();
  void before_stop(std::function<void()> step);
  void stop();
  [[nodiscard]] std::vector<std::string> addresses() const;
  [[nodiscard]] const ServerOptions& options() const { return state_.options; }
  [[nodiscard]] ClientOptions client_options() const;
  [[nodiscard]] ServerStatus status() const;
  void extend_status(std::function<void(ServerStatus&)> add);
  [[nodiscard]] std::uint64_t id() const { return state_.id; }

 private:
  void add_built_in_methods();
  void host_registry();
  [[nodiscard]] bool is_own_registry() const;
  /// Throws `access_denied` if its token has just gone.
  [[nodiscard]] std::shared_ptr<const Tenant> tenant_of(const Call& call) const;
  bool cut_off(const Catalog::Revoked& revoked);
  void shut_down();
  void stop_all_but_this_thread();
  [[nodiscard]] bool is_on_own_thread() const;
  void set_acceptor(std::unique_ptr<Acceptor> acceptor);

  const unsigned born_;
  ServerState state_;
  std::optional<registry::hosted::Host> registry_host_;
  ThreadPool blocking_handlers_;
  std::shared_ptr<ServerCore> kept_for_good_;  // Itself, if its last thread can't be ended.
  ThreadPool reports_{
      "longarm-report", 1,
      ThreadPool::Ending::finish};  // Apart, so that `status` answers while every blocking thread is busy.
  FileMonitor files_;
  mutable std::mutex status_mutex_;
  std::vector<std::function<void(ServerStatus&)>> status_parts_;

  std::mutex lifecycle_;               // Held while starting, stopping or disconnecting; never by a server thread.
  mutable std::mutex acceptor_mutex_;  // Held briefly. Changing `acceptor_` takes both, and reading it either.
  bool stopped_ = false;
  std::vector<std::function<void()>> before_stop_;  // Under `acceptor_mutex_`.
  std::unique_ptr<Acceptor> acceptor_;
  std::shared_ptr<registry::Announcement> announcement_;  // Null unless the server has a name.
};

}  // namespace longarm::detail
