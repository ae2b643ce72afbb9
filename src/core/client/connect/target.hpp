#pragma once
// What a connection is to: a host, a service, or one server of a service.

#include <longarm/status.hpp>

#include "base/socket_address.hpp"
#include "registry/registry.hpp"

namespace longarm::detail {

/// One server that may be the target, and the addresses to try it at.
struct Candidate {
  std::uint64_t server_id = 0;  ///< 0 if any will do.
  std::vector<SocketAddress> addresses;
};

class ConnectTarget {
 public:
  /// Throws `invalid_argument`.
  explicit ConnectTarget(std::string_view address);
  explicit ConnectTarget(ServiceInfo server);
  /// An extra connection to a server that another has reached.
  ConnectTarget(const SocketAddress& address, std::uint64_t server_id);

  /// For messages.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Empty for a host.
  [[nodiscard]] const std::string& service() const { return entry_.name; }
  [[nodiscard]] bool is_extra() const { return service().empty() && entry_.server_id != 0; }
  [[nodiscard]] bool needs_registry() const { return !service().empty() && entry_.addresses.empty(); }

  /// The one candidate, if finding it takes no look-up.
  [[nodiscard]] std::optional<Candidate> at_hand() const;
  /// Blocks on DNS. `listed` is the service's servers, at least one, if it `needs_registry`. The result is never empty:
  /// it throws why there is none.
  [[nodiscard]] std::vector<Candidate> locate(const std::vector<ServiceInfo>& listed) const;

  /// Unless it is empty, rdma is not tried.
  std::string why_only_tcp;
  /// Otherwise one round of attempts is all.
  bool wait_for_server = true;
  /// For a host: where else its latest server has said that it is. They are tried last.
  Candidate other_addresses;

 private:
  std::string name_;
  HostAndPort host_;
  ServiceInfo entry_;
};

}  // namespace longarm::detail
