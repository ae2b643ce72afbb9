#include "client/connect/network.hpp"

#include <fmt/ranges.h>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "client/rails/link_plan.hpp"
#include "registry/hosted/protocol.hpp"

namespace longarm::detail {
namespace {

ClientOptions checked(ClientOptions options) {
  check_at_least("read_depth", options.read_depth, 1);
  check_at_least("queue_depth", options.queue_depth, 1 + fabric::batch_overhead);
  check_at_least("max_keys", options.max_keys, 1);
  check_at_least("call_depth", options.call_depth, 1);
  if (options.call_depth >= wire::max_credits) {
    fail(Errc::invalid_argument, "call_depth is {}, but the limit is {}; use more connections", options.call_depth,
         wire::max_credits - 1);
  }
  check_at_least("streams", options.streams, 1);
  if (options.streams > most_links) {
    fail(Errc::invalid_argument, "streams is {}, but the limit is {}", *options.streams, most_links);
  }
  queues::check_network_options(options.network);
  options.transport = effective_transport(options.transport);
  options.token = effective_token(options.token);
  options.encrypt = effective_encrypt(options.encrypt);
  check_encrypt(*options.encrypt, *options.transport, !options.token.empty());
  return options;
}

}  // namespace

Network::Network(loop::EventLoop& loop, std::shared_ptr<ContextCore> context, ClientOptions options)
    : loop_(loop), context_(std::move(context)), options_(checked(std::move(options))) {
  if (!options_.token.empty()) secret_ = std::make_unique<wire::Secret>(options_.token);
}

const std::shared_ptr<registry::Registry>& Network::registry() {
  if (registry_ || !registry_hosts_.empty()) return registry_;
  registry_ = registry::open(options_.registry);
  registry_hosts_ = registry::hosted::hosts_in(registry::effective_location(options_.registry));
  return registry_;
}

registry::hosted::Reader& Network::hosted_registry() {
  if (!hosted_registry_watch_) {
    hosted_registry_ = std::make_shared<registry::hosted::Reader>(registry_hosts_, options_);
    hosted_registry_watch_.emplace(loop_, hosted_registry_->client().fd(),
                                   [this] { hosted_registry_->client().poll(); });
  }
  return *hosted_registry_;
}

std::string Network::registry_location() {
  return printable(registry() ? registry_->location() : fmt::format("longarm://{}", fmt::join(registry_hosts_, ",")));
}

fabric::ConnectionManager& Network::manager(Transport transport) {
  auto found = managers_.find(transport);
  if (found == managers_.end()) {
    // A fault is only logged: the attempts that it concerns end by their own deadlines.
    const queues::ManagerWatch::OnFault note = [](const std::exception& fault) {
      log(LogLevel::error, "{}", fault.what());
    };
    const queues::ManagerWatch::OnDevice tell = std::bind_front(&Network::on_device, this);
    found = managers_.try_emplace(transport, loop_, context_->fabric(transport), options_.network, tell, note).first;
    found->second.manager().source = source;
  }
  return found->second.manager();
}

DeviceQueues& Network::queues(Transport transport, const std::shared_ptr<fabric::Device>& device) {
  for (const auto& known : devices_) {
    if (&known->shared_queues.domain().device() == device.get()) return *known;
  }
  return *devices_.emplace_back(
      std::make_unique<DeviceQueues>(loop_, context_->domain(transport, device), options_.max_keys));
}

void Network::on_device(const fabric::Device& device, fabric::DeviceEvent event) {
  context_->note(device, event);
  if (event != fabric::DeviceEvent::removed) return;
  const auto on_it = [&](const auto& known) { return &known->shared_queues.domain().device() == &device; };
  if (const auto found = std::ranges::find_if(devices_, on_it); found != devices_.end()) {
    (*found)->shared_queues.close_all(fmt::format("device {} was removed", device.name()));
    std::erase_if(devices_, on_it);
  }
}

std::shared_ptr<void> Network::close() {
  devices_.clear();
  managers_.clear();
  hosted_registry_watch_.reset();
  return std::move(hosted_registry_);
}

}  // namespace longarm::detail
