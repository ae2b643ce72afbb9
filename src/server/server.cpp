#include <longarm/server.hpp>

#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/text.hpp"
#include "registry/registry.hpp"
#include "server/accept/acceptor.hpp"
#include "wire/reports.hpp"

namespace longarm {
namespace detail {

class ServerCore {
 public:
  explicit ServerCore(ServerOptions options) : state_(std::move(options)) {
    if (!state_.options.name.empty()) registry_ = registry::open(state_.options.registry);
    Handlers& handlers = state_.handlers;
    handlers.set("echo", [](Call call) { call.reply(call.args(), call.input()); });
    handlers.set(wire::discard_method, [](Call call) { call.reply(); });
    handlers.set(wire::list_method, [this](Call call) { call.reply({}, wire::encode_regions(state_.catalog.list())); });
    handlers.set(wire::status_method, [this](Call call) { call.reply({}, wire::encode_status(status())); });
  }
  ~ServerCore() { shut_down(); }

  ServerState& state() { return state_; }

  void start() {
    refuse_in_handler("start");
    const std::lock_guard lock(lifecycle_);
    if (stopped_ || acceptor_) fail(Errc::invalid_argument, "a server starts only once");
    try {
      show(std::make_unique<Acceptor>(state_));
      acceptor_->open();
      if (registry_) {
        announcement_ = registry_->announce({state_.options.name, state_.id, acceptor_->listeners().advertised()});
      }
    } catch (...) {
      show(nullptr);
      throw;
    }
  }

  void stop() {
    refuse_in_handler("stop");
    shut_down();
  }

  bool revoke(std::string_view name) {
    refuse_in_handler("revoke");
    const std::lock_guard lock(lifecycle_);
    const auto revoked = state_.catalog.revoke(name);
    // Cards reissue freed keys, so the queue pairs that know these go before the keys do.
    if (acceptor_) acceptor_->cut_off_revoked();
    for (const auto& region : revoked) region->pin().deregister();
    return !revoked.empty();
  }

  std::vector<std::string> addresses() const {
    const std::lock_guard lock(showing_);
    return acceptor_ ? acceptor_->listeners().addresses() : std::vector<std::string>();
  }

  ServerStatus status() const {
    ServerStatus status;
    status.version = version();
    status.name = state_.options.name;
    status.id = state_.id;
    status.offers_local = state_.offers_local();
    status.needs_token = state_.secret != nullptr;
    status.call_input.limit = state_.options.total_quota;
    status.regions = state_.catalog.list();
    const std::lock_guard lock(showing_);
    if (acceptor_) acceptor_->describe(status);
    return status;
  }

  Buffer allocate(std::size_t size) const {
    Buffer buffer = state_.buffers->allocate(size);
    std::vector<std::shared_ptr<memory::Domain>> domains;
    if (const std::lock_guard lock(showing_); acceptor_ && size > 0) domains = acceptor_->listeners().domains();
    for (const auto& domain : domains) {
      if (domain->capabilities().needs_registration) Internal::pin(buffer)->keys(*domain);
    }
    return buffer;
  }

 private:
  void shut_down() {
    const std::lock_guard lock(lifecycle_);
    stopped_ = true;
    announcement_.reset();
    show(nullptr);
    state_.catalog.clear();
    state_.handlers.clear();
    state_.buffers->sweep(true);
  }

  /// The old one is destroyed outside the lock, which its handlers may be waiting for.
  void show(std::unique_ptr<Acceptor> acceptor) {
    const std::lock_guard lock(showing_);
    acceptor_.swap(acceptor);
  }

  static void refuse_in_handler(std::string_view method) {
    if (LoopThread::current() != nullptr) {
      fail(Errc::invalid_argument, "Server::{} blocks, so a handler can't call it; call it from another thread",
           method);
    }
  }

  ServerState state_;
  std::shared_ptr<registry::Registry> registry_;
  std::mutex lifecycle_;        // Held while starting, stopping or revoking; never by a server thread.
  mutable std::mutex showing_;  // Held briefly, to read or change `acceptor_`.
  bool stopped_ = false;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<registry::Announcement> announcement_;
};

}  // namespace detail

Server::Server(ServerOptions options) : core_(make_process_owned<detail::ServerCore>(std::move(options))) {}

Server& Server::operator=(Server&& other) noexcept = default;

Server::~Server() = default;

void Server::publish(std::string_view name, const Region& region) {
  core_->state().catalog.publish(name, detail::Internal::memory(region));
}

void Server::unpublish(std::string_view name) { core_->state().catalog.unpublish(name); }

bool Server::revoke(std::string_view name) { return core_->revoke(name); }

void Server::handle(std::string_view method, Handler handler, HandlerOptions /*options*/) {
  check_name("method", method);
  if (method.starts_with(wire::reserved_prefix)) {
    fail(Errc::invalid_argument, "method name {} is reserved, as it starts with '{}'", quote(method),
         wire::reserved_prefix);
  }
  if (!handler) fail(Errc::invalid_argument, "the handler of method {} is empty", quote(method));
  core_->state().handlers.set(method, std::move(handler));
}

Buffer Server::allocate(std::size_t size) { return core_->allocate(size); }

void Server::start() { core_->start(); }

void Server::stop() { core_->stop(); }

std::vector<std::string> Server::addresses() const { return core_->addresses(); }

ServerStatus Server::status() const { return core_->status(); }

}  // namespace longarm
