#pragma once

#include <longarm/client.hpp>

namespace longarm {

/// The live servers behind an address, and a connection to each. Copies share it, and it follows its client's rule on
/// threads. It asks the registry only when it is asked itself.
class LONGARM_API Service {
 public:
  /// How old a list may be, by default.
  static constexpr Duration usual_age{500};

  /// `address` is `@name`. Any other stands for one server, whose entry has no name and an ID of 0.
  /// `certain` is as in `ServiceOptions`.
  Service(const Client& client, std::string_view address, bool certain = false);

  [[nodiscard]] const Client& client() const;
  /// Without the `@`. Empty for any other address.
  [[nodiscard]] const std::string& name() const;

  /// In the order that they joined. A list that was asked for within `max_age` is given again.
  [[nodiscard]] std::vector<ServiceInfo> servers(Duration max_age = usual_age) const;
  Operation<std::vector<ServiceInfo>> async_servers(Duration max_age = usual_age) const;

  /// Gives the servers once they differ from `known`, in any field. It outlasts a registry that is down. A hosted
  /// registry tells of the change at once, and others are asked twice a second.
  [[nodiscard]] std::vector<ServiceInfo> wait_for_change(std::vector<ServiceInfo> known,
                                                         WaitOptions options = {}) const;
  Operation<std::vector<ServiceInfo>> async_wait_for_change(std::vector<ServiceInfo> known,
                                                            WaitOptions options = {}) const;

  /// The connection to one of the servers. It is made on first use, and kept for as long as the server is listed.
  [[nodiscard]] Connection connect(const ServiceInfo& server, ConnectOptions options = {}) const;
  Operation<Connection> async_connect(const ServiceInfo& server, ConnectOptions options = {}) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace longarm
