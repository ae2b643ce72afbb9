#pragma once

#include <longarm/options.hpp>

#include "fabric/fabric.hpp"
#include "loop/event_loop.hpp"

namespace longarm::queues {

/// Throws `invalid_argument` for a value that is out of range.
void check_network_options(const NetworkOptions& network);

/// One fabric's connection manager, serviced by an event loop.
class ManagerWatch {
 public:
  using OnDevice = std::function<void(const fabric::Device&, fabric::DeviceEvent)>;

  using OnFault = void (*)(const std::exception&);

  /// With no `on_fault`, what servicing throws comes out of the loop.
  ManagerWatch(loop::EventLoop& loop, std::shared_ptr<fabric::Fabric> fabric, const NetworkOptions& network,
               const OnDevice& on_device, OnFault on_fault = nullptr);

  [[nodiscard]] const std::shared_ptr<fabric::Fabric>& fabric() const { return fabric_; }
  [[nodiscard]] fabric::ConnectionManager& manager() const { return *manager_; }

 private:
  void service(OnFault on_fault);

  std::shared_ptr<fabric::Fabric> fabric_;
  std::unique_ptr<fabric::ConnectionManager> manager_;
  loop::Watch watch_;
};

}  // namespace longarm::queues
