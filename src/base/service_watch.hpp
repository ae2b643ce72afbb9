#pragma once

#include <longarm/client.hpp>

#include "base/state_machine.hpp"

namespace longarm {

/// Looks up the servers of one service without holding up the transfers that go on meanwhile.
class ServiceWatch {
 public:
  /// How long to stand still for a look-up. After that the registry counts as down.
  static constexpr Duration patience = 2s;

  ServiceWatch(Client client, std::string name) : client_(std::move(client)), name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const { return name_; }
  /// In the order that they joined, as last seen.
  [[nodiscard]] const std::vector<ServiceInfo>& servers() const { return servers_; }

  /// Of the latest look-up.
  [[nodiscard]] const std::optional<Error>& failure() const { return failure_; }

  /// Starts a look-up, unless one is under way.
  void start(const Waker& waker = {}, Duration timeout = 10s);
  /// Takes in a look-up that has ended, and says whether there was one. A registry that is down changes nothing.
  bool collect();
  void stop() { lookup_.give_up(); }
  /// Looks up, and waits up to `patience` for the answer.
  void look_up_now();

 private:
  Client client_;
  std::string name_;
  std::vector<ServiceInfo> servers_;
  std::optional<Error> failure_;
  Step<std::vector<ServiceInfo>> lookup_;
};

}  // namespace longarm
