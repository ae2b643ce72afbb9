#pragma once

#include <bitset>

#include "base/epoll.hpp"
#include "fabric/fabric.hpp"
#include "fabric/verbs/device.hpp"

namespace longarm::fabric::verbs {

class VerbsFabric final : public Fabric {
 public:
  explicit VerbsFabric(std::shared_ptr<ThreadPool> helpers) : helpers_(std::move(helpers)) {}

  std::unique_ptr<ConnectionManager> create_manager(ConnectionManager::OnDevice on_device,
                                                    const NetworkOptions& network) override;
  [[nodiscard]] const std::shared_ptr<ThreadPool>& helpers() const { return helpers_; }

  /// The device that the id is bound to, which is opened at first use.
  std::shared_ptr<VerbsDevice> device_of(rdma_cm_id& bound);
  void forget_removed_devices();

 private:
  std::shared_ptr<ThreadPool> helpers_;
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

/// One thread's channel to the RDMA connection manager. Listening is in listener.cpp, and routes are in route.cpp.
class VerbsConnectionManager final : public ConnectionManager {
 public:
  VerbsConnectionManager(VerbsFabric& fabric, OnDevice on_device, const NetworkOptions& network);

  std::unique_ptr<Listener> listen(const SocketAddress& address, OnRequest on_request) override;
  std::unique_ptr<Route> find_route(const SocketAddress& address, OnRoute on_route) override;
  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  void service() override;

  [[nodiscard]] const NetworkOptions& network() const { return network_; }
  [[nodiscard]] const std::shared_ptr<EventChannel>& events() const { return events_; }
  [[nodiscard]] const std::shared_ptr<ThreadPool>& helpers() const { return fabric_.helpers(); }

  /// The device that the id is bound to. From now on this manager gets the events of the device, and of the id's port.
  std::shared_ptr<VerbsDevice> hand_out(const CmId& id);

 private:
  struct HandedOut {
    std::shared_ptr<VerbsDevice> device;
    std::bitset<256> ports;
  };

  std::vector<HandedOut>::iterator find(const Adapter* adapter);
  void pass_on(const Notice& notice);

  VerbsFabric& fabric_;
  const NetworkOptions network_;
  OnDevice on_device_;
  std::vector<HandedOut> handed_out_;
  std::shared_ptr<EventChannel> events_ = std::make_shared<EventChannel>();
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Epoll epoll_;
};

}  // namespace longarm::fabric::verbs
