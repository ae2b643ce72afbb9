#include "queues/manager_watch.hpp"

#include "base/error.hpp"

namespace longarm::queues {
namespace {

std::unique_ptr<fabric::ConnectionManager> create_manager(fabric::Fabric& fabric, const NetworkOptions& network,
                                                          const ManagerWatch::OnDevice& on_device) {
  check_network_options(network);
  return fabric.create_manager([on_device](const std::shared_ptr<fabric::Device>& device,
                                           fabric::DeviceEvent event) { on_device(*device, event); },
                               network);
}

}  // namespace

void check_network_options(const NetworkOptions& network) {
  if (network.traffic_class > 255U) {
    fail(Errc::invalid_argument, "the traffic class is {}, but the range is 0 to 255; give the DSCP value times 4",
         *network.traffic_class);
  }
  if (network.service_level > 15U) {
    fail(Errc::invalid_argument, "the service level is {}, but the range is 0 to 15; give one that the subnet uses",
         *network.service_level);
  }
  // To the device, 0 means that it waits for ever.
  if (network.ack_timeout == 0U || network.ack_timeout > 31U) {
    fail(Errc::invalid_argument,
         "the ACK timeout is {}, but the range is 1 to 31; give N for 4.096 us times 2 to the N, such as 17 for 0.5 s",
         *network.ack_timeout);
  }
}

ManagerWatch::ManagerWatch(loop::EventLoop& loop, std::shared_ptr<fabric::Fabric> fabric, const NetworkOptions& network,
                           const OnDevice& on_device, OnFault on_fault)
    : fabric_(std::move(fabric)),
      manager_(create_manager(*fabric_, network, on_device)),
      watch_(loop, manager_->fd(), [this, on_fault] { service(on_fault); }) {}

void ManagerWatch::service(OnFault on_fault) {
  try {
    manager_->service();
  } catch (const Error& error) {
    if (on_fault == nullptr) throw;
    on_fault(error);
  }
}

}  // namespace longarm::queues
