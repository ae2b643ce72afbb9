// Listening and finding routes, through the RDMA connection manager.
#include <algorithm>
#include <bitset>
#include <climits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "fabric/verbs/forking.hpp"
#include "fabric/verbs/queue_pair.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

constexpr int resolve_timeout_ms = 5000;

class VerbsFabric final : public Fabric {
 public:
  explicit VerbsFabric(std::shared_ptr<HelperThreads> helpers) : helpers_(std::move(helpers)) {}

  std::unique_ptr<ConnectionManager> create_manager(ConnectionManager::OnDevice on_device,
                                                    const NetworkOptions& network) override;

  [[nodiscard]] const std::shared_ptr<HelperThreads>& helpers() const { return helpers_; }

  std::shared_ptr<VerbsDevice> device_of(rdma_cm_id& bound) {
    forget_removed_devices();
    const std::lock_guard lock(mutex_);
    for (const auto& device : devices_) {
      if (device->context() == bound.verbs) return device;
    }
    auto adapter = Adapter::of(bound);
    if (adapter->removed()) fail(Errc::no_device, "RDMA device {} was removed", bound.verbs->device->name);
    return devices_.emplace_back(std::make_shared<VerbsDevice>(std::move(adapter)));
  }

  void forget_removed_devices() {
    const std::lock_guard lock(mutex_);
    std::erase_if(devices_, [](const auto& device) { return device->adapter().removed(); });
  }

 private:
  std::shared_ptr<HelperThreads> helpers_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<VerbsDevice>> devices_;
};

/// What the context of a connection manager's id points to.
class IdOwner {
 public:
  virtual ~IdOwner() = default;
  /// It may be destroyed by the callback that this runs.
  virtual void on_event(CmEvent event) = 0;
};

class VerbsConnectionManager final : public ConnectionManager {
 public:
  VerbsConnectionManager(VerbsFabric& fabric, OnDevice on_device, const NetworkOptions& network)
      : fabric_(fabric), network_(network), on_device_(std::move(on_device)) {
    epoll_.add(events_->fd(), EPOLLIN, nullptr);
    epoll_.add(mailbox_->wakeup().fd(), EPOLLIN, nullptr);
  }

  std::unique_ptr<Listener> listen(const SocketAddress& address, OnRequest on_request) override;
  std::unique_ptr<Route> find_route(const SocketAddress& address, OnRoute on_route) override;
  [[nodiscard]] int fd() const override { return epoll_.fd(); }

  void service() override {
    for (const Notice& notice : mailbox_->take()) pass_on(notice);
    constexpr int most_at_once = 64;
    for (int taken = 0; taken < most_at_once; ++taken) {
      auto event = events_->next();
      if (!event) return;
      if (auto* owner = static_cast<IdOwner*>(event->context)) owner->on_event(std::move(*event));
    }
  }

  [[nodiscard]] const NetworkOptions& network() const { return network_; }
  [[nodiscard]] const std::shared_ptr<EventChannel>& events() const { return events_; }
  [[nodiscard]] const std::shared_ptr<HelperThreads>& helpers() const { return fabric_.helpers(); }

  /// The device that the id is bound to. From now on this connection manager hears of it, and of the id's port.
  std::shared_ptr<VerbsDevice> hand_out(const CmId& id) {
    auto device = fabric_.device_of(*id.get());
    auto known = find(&device->adapter());
    if (known == handed_out_.end()) {
      device->adapter().subscribe(mailbox_, nullptr);
      known = handed_out_.insert(known, {device, {}});
    }
    known->ports.set(id->port_num);
    return device;
  }

 private:
  struct HandedOut {
    std::shared_ptr<VerbsDevice> device;
    std::bitset<256> ports;
  };

  std::vector<HandedOut>::iterator find(const Adapter* adapter) {
    return std::find_if(handed_out_.begin(), handed_out_.end(),
                        [&](const HandedOut& known) { return &known.device->adapter() == adapter; });
  }

  void pass_on(const Notice& notice) {
    const auto known = find(notice.adapter);
    if (known == handed_out_.end()) return;
    const std::shared_ptr<Device> device = known->device;
    DeviceEvent event = notice.kind == Notice::Kind::port_up ? DeviceEvent::port_up : DeviceEvent::port_down;
    if (notice.kind == Notice::Kind::removed) {
      if (!known->device->adapter().removed()) return;  // It was about an earlier adapter at the same address.
      event = DeviceEvent::removed;
      handed_out_.erase(known);
      fabric_.forget_removed_devices();
    } else if (!known->ports.test(static_cast<std::uint8_t>(notice.code))) {
      return;
    }
    if (on_device_) on_device_(device, event);
  }

  VerbsFabric& fabric_;
  const NetworkOptions network_;
  OnDevice on_device_;
  std::vector<HandedOut> handed_out_;
  std::shared_ptr<EventChannel> events_ = std::make_shared<EventChannel>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Epoll epoll_;
};

/// The kernel reports nothing of its id until that is accepted, and refuses the peer if it is destroyed before.
class VerbsRequest final : public ConnectRequest {
 public:
  VerbsRequest(std::shared_ptr<VerbsDevice> device, CmId id, CmEvent request, const NetworkOptions& network)
      : device_(std::move(device)),
        network_(network),
        id_(std::move(id)),
        request_(std::move(request)),
        probe_target_(ProbeTarget::take_from(request_.data, max_connect_data)),
        peer_(rdma_get_peer_addr(id_.get())),
        local_(rdma_get_local_addr(id_.get())) {}

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] const SocketAddress& peer_address() const override { return peer_; }
  [[nodiscard]] const SocketAddress& local_address() const override { return local_; }
  [[nodiscard]] ConstBytes data() const override { return request_.data; }

  std::unique_ptr<QueuePair> accept(const QueuePairConfig& config, ConstBytes data) override {
    check_requested_path(id_, network_);
    apply_network_options(id_, network_);
    auto pair = std::make_unique<VerbsQueuePair>(id_, config);
    pair->accept(config, data, request_, probe_target_);
    return pair;
  }

  void reject(ConstBytes data) noexcept override {
    if (id_ && core.rdma_reject(id_.get(), data.data(), static_cast<std::uint8_t>(data.size())) != 0) {
      log(LogLevel::debug, "cannot reject an RDMA connection: errno {}", errno);
    }
    id_ = {};
  }

 private:
  std::shared_ptr<VerbsDevice> device_;
  NetworkOptions network_;
  CmId id_;
  CmEvent request_;
  std::optional<ProbeTarget> probe_target_;
  SocketAddress peer_;
  SocketAddress local_;
};

class VerbsListener final : public Listener, IdOwner {
 public:
  VerbsListener(VerbsConnectionManager& manager, const SocketAddress& address, ConnectionManager::OnRequest on_request)
      : manager_(manager), on_request_(std::move(on_request)) {
    // The connection manager picks a port that is free in its own space. iWARP needs it to be free in TCP's too.
    for (int tries_left = address.port() == 0 ? 16 : 1; tries_left-- > 0;) {
      id_ = CmId(manager_.events());
      id_->context = static_cast<IdOwner*>(this);
      bind_to_device(id_, address);
      device_ = manager_.hand_out(id_);
      apply_network_options(id_, manager_.network());
      address_ = address.with_port(ntohs(core.rdma_get_src_port(id_.get())));
      if (core.rdma_listen(id_.get(), SHRT_MAX) == 0) return;  // The kernel lowers the backlog to its limit.
      if (errno != EADDRINUSE) break;
    }
    const int number = errno;
    throw errno_error(fmt::format("listen on {} with {}", address_.to_string(), device_->name()), number);
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] const SocketAddress& address() const override { return address_; }
  [[nodiscard]] bool is_stale() const override { return stale_; }

 private:
  void on_event(CmEvent event) override {
    if (event.type == RDMA_CM_EVENT_ADDR_CHANGE) stale_ = true;
    if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) return;
    CmId id(manager_.events(), event.id);
    id->context = nullptr;
    if (id->verbs != device_->context()) return;
    const ConnectionManager::OnRequest on_request = on_request_;
    on_request(std::make_unique<VerbsRequest>(device_, std::move(id), std::move(event), manager_.network()));
  }

  VerbsConnectionManager& manager_;
  ConnectionManager::OnRequest on_request_;
  std::shared_ptr<VerbsDevice> device_;
  CmId id_;
  SocketAddress address_;
  bool stale_ = false;
};

class VerbsRoute final : public Route, IdOwner {
 public:
  VerbsRoute(VerbsConnectionManager& manager, const SocketAddress& peer, ConnectionManager::OnRoute on_route)
      : manager_(manager), peer_(peer), on_route_(std::move(on_route)) {
    resolve_address();
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }

  std::unique_ptr<QueuePair> connect(const QueuePairConfig& config, ConstBytes data) override {
    auto pair = std::make_unique<VerbsQueuePair>(id_, config);
    pair->connect(config, data, manager_.helpers());
    return pair;
  }

 private:
  [[nodiscard]] Error no_route(int number) const {
    return make_error(number == ENODEV ? Errc::no_device : Errc::unreachable,
                      "cannot reach {} through {}: {}; check that the host is up and on the same RDMA network",
                      peer_.host(), device_->name(), describe_errno(number));
  }

  // Binding first tells at once if no device leads there, and why, with no wait for the peer's link address.
  void resolve_address() {
    id_ = CmId(manager_.events());
    id_->context = static_cast<IdOwner*>(this);
    bind_to_device(id_, peer_.is_loopback() ? peer_ : source_address_for(peer_));
    device_ = manager_.hand_out(id_);
    apply_network_options(id_, manager_.network());
    if (core.rdma_resolve_addr(id_.get(), nullptr, const_cast<sockaddr*>(peer_.get()), resolve_timeout_ms) != 0) {
      throw no_route(errno);
    }
  }

  /// Takes the step that follows an event. Returns whether the route is found.
  bool advance(const CmEvent& event) {
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
      const int result =
          path_ ? core.rdma_set_option(id_.get(), RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &*path_, sizeof *path_)
                : core.rdma_resolve_route(id_.get(), resolve_timeout_ms);
      if (result != 0) throw no_route(errno);
      return false;
    }
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) throw no_route(ENODEV);
    if (event.type != RDMA_CM_EVENT_ROUTE_RESOLVED) throw no_route(event.status < -1 ? -event.status : EHOSTUNREACH);
    if (path_) return true;
    path_ = adjusted_path(id_, manager_.network(), device_->peer_mtus().most_for(peer_));
    if (path_) resolve_address();  // An id takes a path only while it has no route, so this starts a new one.
    return !path_;
  }

  void on_event(CmEvent event) override {
    if (!on_route_ || event.type == RDMA_CM_EVENT_ADDR_CHANGE) return;
    std::optional<Error> failure;
    try {
      if (!advance(event)) return;
    } catch (const Error& error) {
      failure = error;
    }
    std::exchange(on_route_, nullptr)(failure ? &*failure : nullptr);
  }

  VerbsConnectionManager& manager_;
  SocketAddress peer_;
  ConnectionManager::OnRoute on_route_;
  std::shared_ptr<VerbsDevice> device_;
  std::optional<ibv_path_data> path_;  ///< Set if the route that was found had to be adjusted.
  CmId id_;
};

std::unique_ptr<Listener> VerbsConnectionManager::listen(const SocketAddress& address, OnRequest on_request) {
  return std::make_unique<VerbsListener>(*this, address, std::move(on_request));
}

std::unique_ptr<Route> VerbsConnectionManager::find_route(const SocketAddress& address, OnRoute on_route) {
  return std::make_unique<VerbsRoute>(*this, address, std::move(on_route));
}

std::unique_ptr<ConnectionManager> VerbsFabric::create_manager(ConnectionManager::OnDevice on_device,
                                                               const NetworkOptions& network) {
  return std::make_unique<VerbsConnectionManager>(*this, std::move(on_device), network);
}

}  // namespace
}  // namespace longarm::fabric::verbs

namespace longarm::fabric {

std::shared_ptr<Fabric> open_verbs(std::shared_ptr<HelperThreads> helpers) {
  if (verbs::Adapter::inherited()) {
    fail(Errc::no_device,
         "this process was forked from one that had opened an RDMA device; fork earlier, call exec, or use the tcp "
         "transport");
  }
  verbs::require_devices();
  verbs::prepare_for_forks();
  try {
    const verbs::EventChannel trial;  // A device control group can forbid what the file's mode allows.
  } catch (const Error& error) {
    if (error.errc() == Errc::host_limit) throw;
    fail(Errc::no_device, "{}; allow the process the files in /dev/infiniband", error.what());
  }
  return std::make_shared<verbs::VerbsFabric>(std::move(helpers));
}

}  // namespace longarm::fabric
