#include "fabric/tcp/socket_owner.hpp"

#include <fmt/ranges.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <fstream>
#include <sstream>

#include <algorithm>
#include <atomic>
#include <span>
#include "base/descriptor.hpp"
#include "base/kernel_files.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr unsigned established = 1;  // TCP_ESTABLISHED, whose header clashes with the kernel's.

struct SocketFacts {
  unsigned state = 0;
  uid_t user = 0;
  std::uint64_t inode = 0;
};

/// In network order, as the kernel keeps it: one word for IPv4, and four for IPv6.
std::span<const std::uint32_t> words_of(const SocketAddress& address) {
  if (address.family() == AF_INET) return {&reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr.s_addr, 1};
  return reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr.s6_addr32;
}

/// One look-up in the kernel's table. Nothing if the socket has gone, or the kernel has no `tcp_diag`.
std::optional<SocketFacts> ask_sock_diag(const SocketAddress& from, const SocketAddress& to) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  request.body.sdiag_family = static_cast<std::uint8_t>(from.family());
  request.body.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = htons(from.port());
  id.idiag_dport = htons(to.port());
  std::ranges::copy(words_of(from), id.idiag_src);
  std::ranges::copy(words_of(to), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const auto kernel = Descriptor::make([] { return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG); });
  if (!kernel || send(kernel.get(), &request, sizeof request, 0) < 0 ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return SocketFacts{reply.body.idiag_state, reply.body.idiag_uid, reply.body.idiag_inode};
}

/// For kernels and sandboxes with no `tcp_diag`. It takes time in proportion to the host's sockets.
std::optional<SocketFacts> search_proc_net(const SocketAddress& from, const SocketAddress& to) {
  const std::string ends = fmt::format(" {:08X}:{:04X} {:08X}:{:04X} ", fmt::join(words_of(from), ""), from.port(),
                                       fmt::join(words_of(to), ""), to.port());
  std::ifstream table(from.family() == AF_INET ? "/proc/thread-self/net/tcp" : "/proc/thread-self/net/tcp6");
  for (std::string line; std::getline(table, line);) {
    const std::size_t found = line.find(ends);
    if (found == std::string::npos) continue;
    SocketFacts facts;
    std::string skipped;
    std::istringstream rest(line.substr(found + ends.size()));
    if (rest >> std::hex >> facts.state >> skipped >> skipped >> skipped >> std::dec >> facts.user >> skipped >>
        facts.inode) {
      return facts;
    }
  }
  return std::nullopt;
}

/// The kernel shows every user that this namespace doesn't map under one ID.
bool may_be_unmapped(uid_t user) {
  if (user != labelled_number("/proc/sys/kernel/overflowuid", "").value_or(65534)) return false;
  return labelled_line("/proc/self/uid_map", "").value_or("").find("4294967295") == std::string::npos;
}

}  // namespace

std::optional<uid_t> owner_of_socket(const SocketAddress& from, const SocketAddress& to) {
  // A socket that has gone would make each caller search the table, which one client could use to slow the others.
  static std::atomic<bool> has_sock_diag = false;
  std::optional<SocketFacts> facts = ask_sock_diag(from, to);
  if (facts) has_sock_diag = true;
  if (!has_sock_diag) facts = search_proc_net(from, to);
  // A socket that its process has closed lingers with no inode, and is shown as root's.
  if (!facts || facts->state != established || facts->inode == 0 || may_be_unmapped(facts->user)) return std::nullopt;
  return facts->user;
}

}  // namespace longarm::fabric::tcp
