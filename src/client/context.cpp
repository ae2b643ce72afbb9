#include "client/context.hpp"

#include <longarm/client.hpp>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/internal.hpp"
#include "base/settings.hpp"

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

Buffer ContextCore::allocate(std::size_t size) {
  if (size == 0) return {};
  const auto made = make_process_owned<Pin>(size);
  return register_everywhere(enter(made), made->bytes());
}

Buffer ContextCore::pin(Bytes memory) {
  if (memory.empty()) return {};
  return register_everywhere(enter(make_process_owned<Pin>(memory, Pin::buffer_rights)), memory);
}

// A device that comes into use later registers the memory when it first needs it.
Buffer ContextCore::register_everywhere(std::shared_ptr<Pin> pin, Bytes bytes) const {
  std::unique_lock lock(devices_mutex_);
  const auto domains = domains_;
  lock.unlock();
  for (const auto& domain : domains) {
    if (domain->capabilities().needs_registration) pin->keys(*domain);
  }
  return Internal::make<Buffer>(std::move(pin), bytes);
}

std::shared_ptr<Pin> ContextCore::enter(const std::shared_ptr<Pin>& made) {
  const std::byte* const begin = made->bytes().data();
  const std::byte* const end = begin + made->bytes().size();
  const std::lock_guard lock(pins_mutex_);
  if (pins_.size() >= prune_at_) {
    std::erase_if(pins_, [](const auto& entry) { return entry.second.pin.expired(); });
    prune_at_ = 2 * pins_.size() + 16;
  }
  auto other = pins_.upper_bound(begin);
  if (other != pins_.begin() && std::prev(other)->second.end > begin) --other;
  for (; other != pins_.end() && other->first < end; other = pins_.erase(other)) {
    auto existing = other->second.pin.lock();
    if (!existing) continue;
    if (other->first <= begin && end <= other->second.end) return existing;
    fail(Errc::invalid_argument,
         "{} bytes to pin lie across the edge of memory that is pinned already; pin the whole once, and slice it",
         end - begin);
  }
  pins_.emplace(begin, Pinned{end, made});
  ++edition_;
  return made;
}

ContextCore::Found ContextCore::find(const std::byte* address) {
  const std::lock_guard lock(pins_mutex_);
  const auto after = pins_.upper_bound(address);
  Found gap{.end = after == pins_.end() ? reinterpret_cast<const std::byte*>(UINTPTR_MAX) : after->first, .pin{}};
  if (after == pins_.begin()) return gap;
  const auto& [begin, before] = *std::prev(after);
  if (address < before.end) return {begin, before.end, before.pin.lock()};
  gap.begin = before.end;
  return gap;
}

}  // namespace detail

Context::Context(const Limits& limits) : core_(make_process_owned<detail::ContextCore>(limits)) {}

Buffer Context::allocate(std::size_t size) const { return core_->allocate(size); }

Buffer Context::pin(Bytes memory) const { return core_->pin(memory); }

}  // namespace longarm
