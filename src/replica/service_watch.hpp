#pragma once

#include <longarm/client.hpp>
#include <optional>

namespace longarm::detail {

/// Looks up the servers of one service without holding up the transfers that go on meanwhile.
class ServiceWatch {
 public:
  ServiceWatch(Client client, std::string name) : client_(std::move(client)), name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  /// In the order that they joined, as last seen.
  [[nodiscard]] const std::vector<ServiceInfo>& servers() const { return servers_; }

  /// Starts a look-up, unless one is under way.
  void start();
  /// Takes in a look-up that has ended, and says whether there was one. A registry that is down changes nothing.
  bool collect();
  /// Looks up, and waits a short while for the answer.
  void look_up_now();

 private:
  Client client_;
  std::string name_;
  std::vector<ServiceInfo> servers_;
  std::optional<Operation<std::vector<ServiceInfo>>> lookup_;
};

}  // namespace longarm::detail
