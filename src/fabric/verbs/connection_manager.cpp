// Listening and finding routes, through the RDMA connection manager.
#include <algorithm>
#include <bitset>
#include <climits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "fabric/verbs/queue_pair.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

constexpr int resolve_timeout_ms = 5000;

class VerbsFabric final : public Fabric {
 public:
  explicit VerbsFabric(std::shared_ptr<HelperThreads> helpers) : helpers_(std::move(helpers)) {}

  std::unique_ptr<ConnectionManager> create_manager(ConnectionManager::OnDevice on_device) override;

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
class Party {
 public:
  virtual ~Party() = default;
  /// It may be destroyed by the callback that this runs.
  virtual void on_event(CmEvent event) = 0;
};

class VerbsConnectionManager final : public ConnectionManager {
 public:
  VerbsConnectionManager(VerbsFabric& fabric, OnDevice on_device) : fabric_(fabric), on_device_(std::move(on_device)) {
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
      if (auto* party = static_cast<Party*>(event->context)) party->on_event(std::move(*event));
    }
  }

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
  OnDevice on_device_;
  std::vector<HandedOut> handed_out_;
  std::shared_ptr<EventChannel> events_ = std::make_shared<EventChannel>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Epoll epoll_;
};

/// The kernel reports nothing of its id until that is accepted, and refuses the peer if it is destroyed before.
class VerbsCaller final : public ConnectRequest {
 public:
  VerbsCaller(std::shared_ptr<VerbsDevice> device, CmId id, CmEvent request)
      : device_(std::move(device)),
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
    auto pair = std::make_unique<VerbsQueuePair>(id_, config);
    pair->accept(config, data, request_, probe_target_);
    return pair;
  }

  void reject(ConstBytes data) noexcept override {
    if (id_ && rdma_reject(id_.get(), data.data(), static_cast<std::uint8_t>(data.size())) != 0) {
      log(LogLevel::debug, "cannot reject an RDMA connection: errno {}", errno);
    }
    id_ = {};
  }

 private:
  std::shared_ptr<VerbsDevice> device_;
  CmId id_;
  CmEvent request_;
  std::optional<ProbeTarget> probe_target_;
  SocketAddress peer_;
  SocketAddress local_;
};

class VerbsListener final : public Listener, Party {
 public:
  VerbsListener(VerbsConnectionManager& board, const SocketAddress& address, ConnectionManager::OnRequest on_request)
      : board_(board), on_request_(std::move(on_request)) {
    // The connection manager picks a port that is free in its own space. iWARP needs it to be free in TCP's too.
    for (int tries_left = address.port() == 0 ? 16 : 1; tries_left-- > 0;) {
      id_ = CmId(board_.events());
      id_->context = static_cast<Party*>(this);
      bind_to_device(id_, address);
      device_ = board_.hand_out(id_);
      address_ = address.with_port(ntohs(rdma_get_src_port(id_.get())));
      if (rdma_listen(id_.get(), SHRT_MAX) == 0) return;  // The kernel lowers the backlog to its limit.
      if (errno != EADDRINUSE) break;
    }
    const int number = errno;
    throw errno_error(fmt::format("listen on {} with {}", address_.to_string(), device_->name()), number);
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] const SocketAddress& address() const override { return address_; }

 private:
  void on_event(CmEvent event) override {
    if (event.type != RDMA_CM_EVENT_CONNECT_REQUEST) return;
    CmId id(board_.events(), event.id);
    id->context = nullptr;
    if (id->verbs != device_->context()) return;
    const ConnectionManager::OnRequest on_request = on_request_;
    on_request(std::make_unique<VerbsCaller>(device_, std::move(id), std::move(event)));
  }

  VerbsConnectionManager& board_;
  ConnectionManager::OnRequest on_request_;
  std::shared_ptr<VerbsDevice> device_;
  CmId id_;
  SocketAddress address_;
};

class VerbsRoute final : public Route, Party {
 public:
  // Binding first tells at once if no device leads there, and why, with no wait for the peer's link address.
  VerbsRoute(VerbsConnectionManager& board, const SocketAddress& peer, ConnectionManager::OnRoute on_route)
      : board_(board), peer_(peer), on_route_(std::move(on_route)), id_(board_.events()) {
    id_->context = static_cast<Party*>(this);
    bind_to_device(id_, peer.is_loopback() ? peer : source_address_for(peer));
    device_ = board_.hand_out(id_);
    set_ack_timeout(id_);
    if (rdma_resolve_addr(id_.get(), nullptr, const_cast<sockaddr*>(peer_.get()), resolve_timeout_ms) != 0) {
      throw no_route(errno);
    }
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }

  std::unique_ptr<QueuePair> connect(const QueuePairConfig& config, ConstBytes data) override {
    auto pair = std::make_unique<VerbsQueuePair>(id_, config);
    pair->connect(config, data, board_.helpers());
    return pair;
  }

 private:
  [[nodiscard]] Error no_route(int number) const {
    return make_error(number == ENODEV ? Errc::no_device : Errc::unreachable,
                      "cannot reach {} through {}: {}; check that the host is up and on the same RDMA network",
                      peer_.host(), device_->name(), describe_errno(number));
  }

  void on_event(CmEvent event) override {
    if (!on_route_ || event.type == RDMA_CM_EVENT_ADDR_CHANGE) return;
    int number = event.status < -1 ? -event.status : EHOSTUNREACH;
    if (event.type == RDMA_CM_EVENT_DEVICE_REMOVAL) number = ENODEV;
    if (event.type == RDMA_CM_EVENT_ADDR_RESOLVED) {
      if (rdma_resolve_route(id_.get(), resolve_timeout_ms) == 0) return;
      number = errno;
    }
    const ConnectionManager::OnRoute on_route = std::exchange(on_route_, nullptr);
    if (event.type == RDMA_CM_EVENT_ROUTE_RESOLVED) return on_route(nullptr);
    const Error error = no_route(number);
    on_route(&error);
  }

  VerbsConnectionManager& board_;
  SocketAddress peer_;
  ConnectionManager::OnRoute on_route_;
  std::shared_ptr<VerbsDevice> device_;
  CmId id_;
};

std::unique_ptr<Listener> VerbsConnectionManager::listen(const SocketAddress& address, OnRequest on_request) {
  return std::make_unique<VerbsListener>(*this, address, std::move(on_request));
}

std::unique_ptr<Route> VerbsConnectionManager::find_route(const SocketAddress& address, OnRoute on_route) {
  return std::make_unique<VerbsRoute>(*this, address, std::move(on_route));
}

std::unique_ptr<ConnectionManager> VerbsFabric::create_manager(ConnectionManager::OnDevice on_device) {
  return std::make_unique<VerbsConnectionManager>(*this, std::move(on_device));
}

/// Before Linux 5.12, a fork could move the parent's pinned pages away from under the device.
void protect_pinned_memory_from_forks() {
  static const int failure = ibv_is_fork_initialized() == IBV_FORK_DISABLED ? ibv_fork_init() : 0;
  if (failure != 0) log(LogLevel::warning, "RDMA is not safe from forks on this kernel; set RDMAV_FORK_SAFE=1");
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
  verbs::protect_pinned_memory_from_forks();
  try {
    const verbs::EventChannel trial;  // A device control group can forbid what the file's mode allows.
  } catch (const Error& error) {
    if (error.errc() == Errc::host_limit) throw;
    fail(Errc::no_device, "{}; allow the process the files in /dev/infiniband", error.what());
  }
  return std::make_shared<verbs::VerbsFabric>(std::move(helpers));
}

}  // namespace longarm::fabric
