#pragma once

#include <map>

#include "client/connect/device_queues.hpp"
#include "client/context.hpp"
#include "queues/manager_watch.hpp"
#include "registry/hosted/reader.hpp"
#include "registry/registry.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

/// What one client's connections are made from: its options and token, the registry, and its queues on each device.
class Network {
 public:
  /// Checks the options, and fills in their defaults.
  Network(loop::EventLoop& loop, std::shared_ptr<ContextCore> context, ClientOptions options);

  [[nodiscard]] const ClientOptions& options() const { return options_; }
  /// Null with no token.
  [[nodiscard]] const wire::Secret* secret() const { return secret_.get(); }
  [[nodiscard]] ContextCore& context() const { return *context_; }
  [[nodiscard]] const std::shared_ptr<ContextCore>& shared_context() const { return context_; }
  [[nodiscard]] loop::EventLoop& loop() const { return loop_; }

  // Each is made on first use.
  /// Null if the registry is a hosted one.
  const std::shared_ptr<registry::Registry>& registry();
  registry::hosted::Reader& hosted_registry();
  fabric::ConnectionManager& manager(Transport transport);
  DeviceQueues& queues(Transport transport, const std::shared_ptr<fabric::Device>& device);

  /// For messages.
  [[nodiscard]] std::string registry_location();

  /// Once no connection or look-up is left. Drop the result outside the client's lock.
  [[nodiscard]] std::shared_ptr<void> close();

  /// As that of `fabric::ConnectionManager`. It is set before the first connection.
  std::optional<SocketAddress> source;

 private:
  void on_device(const fabric::Device& device, fabric::DeviceEvent event);

  loop::EventLoop& loop_;
  std::shared_ptr<ContextCore> context_;
  ClientOptions options_;
  std::unique_ptr<wire::Secret> secret_;
  std::shared_ptr<registry::Registry> registry_;
  std::vector<std::string> registry_hosts_;
  std::shared_ptr<registry::hosted::Reader> hosted_registry_;
  std::optional<loop::Watch> hosted_registry_watch_;  // Runs its client.
  std::map<Transport, queues::ManagerWatch> managers_;
  std::vector<std::unique_ptr<DeviceQueues>> devices_;
};

}  // namespace longarm::detail
