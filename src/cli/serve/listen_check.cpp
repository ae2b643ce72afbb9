#include "cli/serve/listen_check.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <longarm/server.hpp>
#include <set>

#include "base/error.hpp"
#include "base/socket_address.hpp"

namespace longarm::cli {
namespace {

void set_socket_flag(const Descriptor& socket, int level, int name, int value) {
  check(setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket's option");
}

/// Empty if the address can't be had for another reason than that it is in use: the server has its own words for those.
Descriptor reserve_port(const SocketAddress& address) {
  Descriptor holder = Descriptor::make([&] { return socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0); });
  if (!holder) return {};
  set_socket_flag(holder, SOL_SOCKET, SO_REUSEADDR, 1);  // As the server does, so that old connections don't count.
  if (address.family() == AF_INET6) set_socket_flag(holder, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  if (bind(holder.get(), address.get(), address.size()) == 0) return holder;
  if (const int reason = errno; reason == EADDRINUSE || reason == EACCES) {
    throw errno_error("listen on " + address.to_string(), reason);
  }
  return {};
}

}  // namespace

std::vector<Descriptor> reserve_ports(const ServerOptions& options) {
  std::vector<Descriptor> holders;
  if (options.transport == Transport::rdma) return holders;
  for (const std::string& text : options.listen) {
    for (const SocketAddress& address : HostAndPort::parse(text).resolve()) {
      if (Descriptor holder = address.port() == 0 ? Descriptor() : reserve_port(address)) {
        holders.push_back(std::move(holder));
      }
    }
  }
  // Sockets that all have SO_REUSEADDR share a port until one listens.
  for (const Descriptor& holder : holders) set_socket_flag(holder, SOL_SOCKET, SO_REUSEADDR, 0);
  return holders;
}

void rehearse_start(ServerOptions options) {
  std::set<std::string> free_ports;
  for (const std::string& text : options.listen) {
    free_ports.insert(HostAndPort{HostAndPort::parse(text).host, 0}.to_string());
  }
  options.listen.assign(free_ports.begin(), free_ports.end());
  options.name.clear();
  Server(std::move(options)).start();
}

}  // namespace longarm::cli
