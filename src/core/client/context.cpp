#include "client/context.hpp"

#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/settings.hpp"
#include "memory/gpu/gpu.hpp"

namespace longarm {
namespace detail {

ContextCore::ContextCore(const Limits& limits) : limits_(limits) { check_limits(limits); }

std::shared_ptr<fabric::Fabric> ContextCore::fabric(Transport transport) {
  const std::lock_guard lock(devices_mutex_);
  std::shared_ptr<fabric::Fabric>& opened = fabrics_[transport];
  if (opened) return opened;
  if (transport == Transport::tcp) return opened = fabric::open_tcp();
  if (no_rdma_ && Clock::now() < look_for_rdma_again_) throw Error(*no_rdma_);
  try {
    return opened = fabric::rdma_opener()(helpers_);
  } catch (const Error& error) {
    if (error.errc() == Errc::no_device) no_rdma_ = error;
    look_for_rdma_again_ = Clock::now() + 10s;
    throw;
  }
}

std::shared_ptr<memory::Domain> ContextCore::domain(Transport transport,
                                                    const std::shared_ptr<fabric::Device>& device) {
  const std::lock_guard lock(devices_mutex_);
  for (const auto& known : domains_) {
    if (&known->device() == device.get()) return known;
  }
  return domains_.emplace_back(std::make_shared<memory::Domain>(fabrics_.at(transport), device, transport, limits_));
}

void ContextCore::note(const fabric::Device& device, fabric::DeviceEvent event) {
  const std::lock_guard lock(devices_mutex_);
  std::erase_if(domains_, [&](const auto& known) {
    if (&known->device() != &device) return false;
    known->note(event);
    return event == fabric::DeviceEvent::removed;
  });
}

std::vector<DeviceStatus> ContextCore::status() const {
  std::vector<DeviceStatus> devices;
  const std::lock_guard lock(devices_mutex_);
  devices.reserve(domains_.size());
  for (const auto& domain : domains_) devices.push_back(domain->status());
  return devices;
}

void ContextCore::check_process() const {
  if (forked_since(born_))
    fail(Errc::invalid_argument,
         "this client or context was made before the process forked, and belongs to the parent; make a new one in the "
         "child");
}

Buffer ContextCore::allocate(std::size_t size) {
  check_process();
  if (size == 0) return {};
  const auto made = make_process_owned<Pin>(size);
  return register_everywhere(pins_.enter(made), made->bytes());
}

Buffer ContextCore::pin(Bytes memory, std::shared_ptr<const void> owner) {
  check_process();
  if (memory.empty()) return {};
  std::shared_ptr<Pin> pin = pins_.enter(make_process_owned<Pin>(memory::settled(memory), Pin::buffer_rights));
  if (owner) pin->add_owner(std::move(owner));
  return register_everywhere(std::move(pin), memory);
}

// A device that comes into use later registers the memory when it first needs it.
Buffer ContextCore::register_everywhere(std::shared_ptr<Pin> pin, Bytes bytes) const {
  std::unique_lock lock(devices_mutex_);
  const auto domains = domains_;
  lock.unlock();
  for (const auto& domain : domains) {
    if (!domain->capabilities().needs_registration) continue;
    if (is_on_gpu(bytes)) {
      pin->gpu_obstacle(*domain);  // If there is one, transfers go in pieces.
    } else {
      pin->keys(*domain);
    }
  }
  return Internal::make<Buffer>(std::move(pin), bytes);
}

PinTable::Found ContextCore::find(const std::byte* address) {
  PinTable::Found own = pins_.find(address);
  if (own.pin) return own;
  PinTable::Found served = server_buffers_.find(address);
  if (served.pin) return served;
  return {std::max(own.begin, served.begin), std::min(own.end, served.end), nullptr};
}

}  // namespace detail

Context::Context(const Limits& limits) : core_(make_process_owned<detail::ContextCore>(limits)) {}

Buffer Context::allocate(std::size_t size) const { return core_->allocate(size); }

Buffer Context::pin(Bytes memory, std::shared_ptr<const void> owner) const {
  return core_->pin(memory, std::move(owner));
}

}  // namespace longarm
