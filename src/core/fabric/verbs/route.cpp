// Finding the device and the path that lead to an address.
#include "base/error.hpp"
#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/queue_pair.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

constexpr int resolve_timeout_ms = 5000;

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
    bind_to_device(id_, peer_.is_loopback() ? peer_ : manager_.source ? *manager_.source : source_address_for(peer_));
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

}  // namespace

std::unique_ptr<Route> VerbsConnectionManager::find_route(const SocketAddress& address, OnRoute on_route) {
  return std::make_unique<VerbsRoute>(*this, address, std::move(on_route));
}

}  // namespace longarm::fabric::verbs
