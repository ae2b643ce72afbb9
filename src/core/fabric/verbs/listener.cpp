// Listening, and the requests that come of it.
#include <climits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "fabric/verbs/connection_manager.hpp"
#include "fabric/verbs/queue_pair.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {
namespace {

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

}  // namespace

std::unique_ptr<Listener> VerbsConnectionManager::listen(const SocketAddress& address, OnRequest on_request) {
  return std::make_unique<VerbsListener>(*this, address, std::move(on_request));
}

}  // namespace longarm::fabric::verbs
