#include "client/rails/link_plan.hpp"

#include <algorithm>
#include <longarm/error.hpp>

namespace longarm::detail {
namespace {

/// Only numbers count, so that a server can't have the client look names up.
std::optional<SocketAddress> offered_address(const std::string& text) {
  try {
    const std::optional<SocketAddress> address = HostAndPort::parse(text).numeric();
    if (address && address->port() != 0 && !address->is_loopback() && !address->is_wildcard() &&
        !address->is_link_local())
      return address;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::vector<PlannedLink> plan_links(const SocketAddress& in_use, Transport transport,
                                    const std::vector<std::string>& offered, const HostNetwork& host) {
  std::vector<PlannedLink> links;
  const auto add = [&](const SocketAddress& address, const auto& fits) {
    const auto source = std::ranges::find_if(host.addresses, [&](const InterfaceAddress& own) {
      const auto clashes = [&](const PlannedLink& link) {
        return link.source.interface == own.interface || link.address == address;
      };
      return own.up && fits(own) && std::ranges::none_of(links, clashes);
    });
    if (source != host.addresses.end() && links.size() < most_links) links.push_back({address, *source});
  };
  const auto add_by_route = [&](const SocketAddress& address) {
    add(address, [routed = host.source_for(address)](const InterfaceAddress& own) { return own.address == routed; });
  };
  const auto is_own = [&](const SocketAddress& address) {
    return std::ranges::any_of(host.addresses, [&](const auto& own) { return own.address == address.with_port(0); });
  };

  add_by_route(in_use);
  // Within one host, tcp never leaves the kernel, whatever the address.
  const bool same_host = is_own(in_use);
  if (links.empty() || in_use.is_loopback() || (same_host && transport == Transport::tcp)) return links;

  std::vector<SocketAddress> addresses;
  for (const std::string& text : offered) {
    // Hosts often have the same private address, such as that of a bridge for containers.
    if (const auto address = offered_address(text); address && is_own(*address) == same_host)
      addresses.push_back(*address);
  }
  for (const SocketAddress& address : addresses) {
    add(address, [&](const InterfaceAddress& own) {
      return same_host ? own.address == address.with_port(0) : own.reaches(address);
    });
  }
  for (const SocketAddress& address : addresses) add_by_route(address);
  return links;
}

}  // namespace longarm::detail
