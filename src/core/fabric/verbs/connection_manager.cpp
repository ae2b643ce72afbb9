#include "fabric/verbs/connection_manager.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "fabric/verbs/forking.hpp"
#include "fabric/verbs/survey.hpp"

namespace longarm::fabric::verbs {

std::shared_ptr<VerbsDevice> VerbsFabric::device_of(rdma_cm_id& bound) {
  forget_removed_devices();
  const std::lock_guard lock(mutex_);
  for (const auto& device : devices_) {
    if (device->context() == bound.verbs) return device;
  }
  auto adapter = Adapter::of(bound);
  if (adapter->removed()) fail(Errc::no_device, "RDMA device {} was removed", bound.verbs->device->name);
  return devices_.emplace_back(std::make_shared<VerbsDevice>(std::move(adapter)));
}

void VerbsFabric::forget_removed_devices() {
  const std::lock_guard lock(mutex_);
  std::erase_if(devices_, [](const auto& device) { return device->adapter().removed(); });
}

VerbsConnectionManager::VerbsConnectionManager(VerbsFabric& fabric, OnDevice on_device, const NetworkOptions& network)
    : fabric_(fabric), network_(network), on_device_(std::move(on_device)) {
  epoll_.add(events_->fd(), EPOLLIN, nullptr);
  epoll_.add(mailbox_->wakeup().fd(), EPOLLIN, nullptr);
}

void VerbsConnectionManager::service() {
  for (const Notice& notice : mailbox_->take()) pass_on(notice);
  constexpr int most_at_once = 64;
  for (int taken = 0; taken < most_at_once; ++taken) {
    auto event = events_->next();
    if (!event) return;
    if (auto* owner = static_cast<IdOwner*>(event->context)) owner->on_event(std::move(*event));
  }
}

std::shared_ptr<VerbsDevice> VerbsConnectionManager::hand_out(const CmId& id) {
  auto device = fabric_.device_of(*id.get());
  auto known = find(&device->adapter());
  if (known == handed_out_.end()) {
    device->adapter().subscribe(mailbox_, nullptr);
    known = handed_out_.insert(known, {device, {}});
  }
  known->ports.set(id->port_num);
  return device;
}

std::vector<VerbsConnectionManager::HandedOut>::iterator VerbsConnectionManager::find(const Adapter* adapter) {
  return std::find_if(handed_out_.begin(), handed_out_.end(),
                      [&](const HandedOut& known) { return &known.device->adapter() == adapter; });
}

void VerbsConnectionManager::pass_on(const Notice& notice) {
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

std::unique_ptr<ConnectionManager> VerbsFabric::create_manager(ConnectionManager::OnDevice on_device,
                                                               const NetworkOptions& network) {
  return std::make_unique<VerbsConnectionManager>(*this, std::move(on_device), network);
}

}  // namespace longarm::fabric::verbs

namespace longarm::fabric {

std::shared_ptr<Fabric> open_verbs(std::shared_ptr<ThreadPool> helpers) {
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
