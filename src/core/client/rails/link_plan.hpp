#pragma once
// Which of a server's addresses are worth a connection, and from which of this host's.

#include <functional>
#include <longarm/options.hpp>

#include "base/socket_address.hpp"

namespace longarm::detail {

/// The most connections that share one transfer.
inline constexpr unsigned most_links = 16;

struct PlannedLink {
  SocketAddress address;
  InterfaceAddress source;
};

struct HostNetwork {
  std::vector<InterfaceAddress> addresses = host_addresses();
  std::function<std::optional<SocketAddress>(const SocketAddress&)> source_for = routed_source;
};

/// At most one link for each interface of this host. The first is the one that is `in_use`, by `transport`; there is
/// none if no route leads there. A connection on loopback leads to no other, and none leads to loopback.
std::vector<PlannedLink> plan_links(const SocketAddress& in_use, Transport transport,
                                    const std::vector<std::string>& offered, const HostNetwork& host = {});

}  // namespace longarm::detail
