#include <longarm/client.hpp>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "client/connect/services_task.hpp"
#include "client/engine.hpp"

namespace longarm {
namespace detail {
namespace {

class ConnectTask final : public PeerTask {
 public:
  ConnectTask(std::shared_ptr<Peer> its_peer, std::optional<Duration> limit)
      : PeerTask(*its_peer, Kind::connect, limit), held_peer_(std::move(its_peer)) {}

 private:
  [[nodiscard]] std::string activity() const override { return "connecting to"; }
  void move_value(void* slot) override {
    put_value(slot, Internal::make<Connection>(Handle<Peer>(scheduler().engine(), held_peer_)));
  }

  std::shared_ptr<Peer> held_peer_;
};

Operation<Connection> start_connect(Engine& engine, const auto& where, const ConnectOptions& options) {
  return launch<Connection>(engine, [&]() -> Task& {
    ConnectTarget target(where);
    target.wait_for_server = options.wait_for_server.value_or(engine.options().wait_for_server);
    if (target.needs_registry()) engine.network().registry();  // A location that makes no sense is no reason to wait.
    auto& task = engine.scheduler().make<ConnectTask>(engine.make_peer(std::move(target)), options.timeout);
    task.peer->start_connect(task);
    return task;
  });
}

std::shared_ptr<ContextCore> shared_context(const Context& context, const ClientOptions& options) {
  if (any_limit_set(options.limits)) {
    fail(Errc::invalid_argument, "a client on a shared Context can't have limits of its own; give them to the Context");
  }
  Internal::core(context)->check_process();
  return Internal::core(context);
}

}  // namespace
}  // namespace detail

Client::Client(ClientOptions options)
    : engine_(detail::Engine::create(make_process_owned<detail::ContextCore>(options.limits), options)) {}

Client::Client(const Context& context, ClientOptions options)
    : engine_(detail::Engine::create(detail::shared_context(context, options), options)) {}

Client Connection::client() const { return detail::Internal::make<Client>(handle_.engine()); }
Client Folder::client() const { return detail::Internal::make<Client>(handle_.engine()); }
Client RemoteRegion::client() const { return detail::Internal::make<Client>(handle_.engine()); }

Connection Client::connect(std::string_view address, ConnectOptions options) const {
  return async_connect(address, options).wait();
}

Operation<Connection> Client::async_connect(std::string_view address, ConnectOptions options) const {
  return detail::start_connect(engine_.get(), address, options);
}

Connection Client::connect(const ServiceInfo& server, ConnectOptions options) const {
  return async_connect(server, options).wait();
}

Operation<Connection> Client::async_connect(const ServiceInfo& server, ConnectOptions options) const {
  return detail::start_connect(engine_.get(), server, options);
}

std::vector<ServiceInfo> Client::services(std::string_view prefix, ServiceOptions options) const {
  return async_services(prefix, options).wait();
}

Operation<std::vector<ServiceInfo>> Client::async_services(std::string_view prefix, ServiceOptions options) const {
  detail::Engine& engine = engine_.get();
  return detail::launch<std::vector<ServiceInfo>>(engine, [&]() -> detail::Task& {
    auto& task = engine.scheduler().make<detail::ServicesTask>(engine.scheduler(), engine.network(), prefix, options);
    task.look();
    return task;
  });
}

Buffer Client::allocate(std::size_t size) const { return engine_.get().network().context().allocate(size); }

Buffer Client::pin(Bytes memory, std::shared_ptr<const void> owner) const {
  return engine_.get().network().context().pin(memory, std::move(owner));
}

// A callback may drop this handle, so those that run callbacks hold the engine themselves.

std::size_t Client::poll() const {
  const detail::EngineRef engine = engine_;
  const detail::Scheduler::Entry entry(engine.get().scheduler());
  return engine.get().scheduler().poll();
}

std::size_t Client::wait(Duration timeout) const {
  const detail::EngineRef engine = engine_;
  const detail::Scheduler::Entry entry(engine.get().scheduler());
  return engine.get().scheduler().wait(timeout);
}

void Client::close() const {
  const detail::EngineRef engine = engine_;
  detail::Scheduler& scheduler = engine.get().scheduler();
  if (scheduler.inherited()) return;
  {
    const detail::Scheduler::Entry entry(scheduler);
    engine.get().shut_down({Errc::cancelled, "the client was closed"});
    scheduler.finish();
  }
  flush_log();
}

int Client::fd() const {
  const detail::Scheduler::Entry entry(engine_.get().scheduler());
  return engine_.get().scheduler().fd();
}

const ClientOptions& Client::options() const { return engine_.get().options(); }

ClientStatus Client::status() const {
  detail::Engine& engine = engine_.get();
  const detail::Scheduler::Entry entry(engine.scheduler());
  ClientStatus status{.connections{}, .devices = engine.network().context().status()};
  for (const detail::Peer& peer : engine.peers()) {
    if (ConnectionInfo info = peer.info(); info.server_id != 0) status.connections.push_back(std::move(info));
  }
  return status;
}

RemoteRegion open(std::string_view location, ClientOptions options, OpenOptions open_options) {
  const Location parts = Location::parse(location);
  return Client(std::move(options)).connect(parts.address, {open_options.timeout}).open(parts.region, open_options);
}

}  // namespace longarm
