#include <longarm/client.hpp>

#include "base/settings.hpp"
#include "client/connect/peer.hpp"
#include "client/connect/services_task.hpp"

namespace longarm {
namespace detail {
namespace {

class ConnectTask final : public PeerTask {
 public:
  ConnectTask(Engine& engine, std::shared_ptr<Peer> its_peer, std::optional<Duration> limit)
      : PeerTask(engine, *its_peer, Kind::connect, limit), held_peer_(std::move(its_peer)) {}

  [[nodiscard]] std::string activity() const override { return "connecting to"; }

 private:
  std::shared_ptr<Peer> held_peer_;
};

Task& start_connect(Engine& engine, Target target, WaitOptions options) {
  if (target.needs_registry()) engine.registry();  // A location that makes no sense is no reason to wait.
  auto& task = engine.make<ConnectTask>(engine, make_process_owned<Peer>(engine, std::move(target)), options.timeout);
  task.peer->start_connect(task);
  return task;
}

}  // namespace

const ClientOptions& Internal::options(const Client& client) { return client.engine_->options(); }

}  // namespace detail

Client::Client(ClientOptions options) {
  auto context = make_process_owned<detail::ContextCore>(options.limits);
  engine_ = make_process_owned<detail::Engine>(std::move(context), std::move(options));
}

Client::Client(const Context& context, ClientOptions options) {
  if (any_limit_set(options.limits)) {
    fail(Errc::invalid_argument, "a client on a shared Context can't have limits of its own; give them to the Context");
  }
  engine_ = make_process_owned<detail::Engine>(detail::Internal::core(context), std::move(options));
}

Connection Client::connect(std::string_view address, WaitOptions options) const {
  return async_connect(address, options).wait();
}

Operation<Connection> Client::async_connect(std::string_view address, WaitOptions options) const {
  return detail::launch<Connection>(
      engine_, [&]() -> detail::Task& { return detail::start_connect(*engine_, detail::Target(address), options); });
}

Connection Client::connect(const ServiceInfo& server, WaitOptions options) const {
  return async_connect(server, options).wait();
}

Operation<Connection> Client::async_connect(const ServiceInfo& server, WaitOptions options) const {
  return detail::launch<Connection>(
      engine_, [&]() -> detail::Task& { return detail::start_connect(*engine_, detail::Target(server), options); });
}

std::vector<ServiceInfo> Client::services(std::string_view prefix, ServiceOptions options) const {
  return async_services(prefix, options).wait();
}

Operation<std::vector<ServiceInfo>> Client::async_services(std::string_view prefix, ServiceOptions options) const {
  return detail::launch<std::vector<ServiceInfo>>(engine_, [&]() -> detail::Task& {
    auto& task = engine_->make<detail::ServicesTask>(*engine_, engine_->registry(), prefix, options);
    task.look();
    return task;
  });
}

Buffer Client::allocate(std::size_t size) const { return engine_->context().allocate(size); }

Buffer Client::pin(Bytes memory) const { return engine_->context().pin(memory); }

// A callback may drop this handle, so these hold the engine themselves.
std::size_t Client::poll() const { return std::shared_ptr(engine_)->poll(); }

std::size_t Client::wait(Duration timeout) const { return std::shared_ptr(engine_)->wait(timeout); }

int Client::fd() const { return engine_->fd(); }

ClientStatus Client::status() const {
  ClientStatus status{.connections{}, .devices = engine_->context().status()};
  for (const detail::Peer& peer : engine_->peers()) {
    if (ConnectionInfo info = peer.info(); info.server_id != 0) status.connections.push_back(std::move(info));
  }
  return status;
}

RemoteRegion open(std::string_view location, ClientOptions options, OpenOptions open_options) {
  const Location parts = Location::parse(location);
  return Client(std::move(options)).connect(parts.address, {open_options.timeout}).open(parts.region, open_options);
}

}  // namespace longarm
