#include "link/manager_watch.hpp"

namespace longarm::link {

ManagerWatch::ManagerWatch(loop::EventLoop& loop, std::shared_ptr<fabric::Fabric> fabric,
                           const NetworkOptions& /*network*/, const OnDevice& on_device, OnFault on_fault)
    : fabric_(std::move(fabric)),
      manager_(fabric_->create_manager([on_device](const std::shared_ptr<fabric::Device>& device,
                                                   fabric::DeviceEvent event) { on_device(*device, event); })),
      watch_(loop, manager_->fd(), [this, on_fault] { service(on_fault); }) {}

void ManagerWatch::service(OnFault on_fault) {
  try {
    manager_->service();
  } catch (const Error& error) {
    if (on_fault == nullptr) throw;
    on_fault(error);
  }
}

}  // namespace longarm::link
