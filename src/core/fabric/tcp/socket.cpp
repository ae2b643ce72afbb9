#include "fabric/tcp/socket.hpp"

#include <linux/tcp.h>
#include <sys/socket.h>

#include <array>
#include <climits>

#include <sys/ioctl.h>
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/thread_sanitizer.hpp"

namespace longarm::fabric::tcp {
namespace {

// A peer is dead after 7 s of silence, which leaves time to report it within the 10 s that we promise.
constexpr int fatal_silence_s = 7;
constexpr std::uint32_t suspect_silence_ms = 6000;

void set_option(int fd, int level, int name, int value) {
  check(setsockopt(fd, level, name, &value, sizeof value), "set a socket option");
}

/// Gives no descriptor if the host lacks the address family.
Descriptor open_socket(int family, std::optional<unsigned> traffic_class) {
  auto socket = Descriptor::make([&] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket && errno == EAFNOSUPPORT) return socket;
  check(socket.get(), "create a socket");
  if (traffic_class) {
    set_option(socket.get(), family == AF_INET ? int{IPPROTO_IP} : int{IPPROTO_IPV6},
               family == AF_INET ? IP_TOS : IPV6_TCLASS, static_cast<int>(*traffic_class));
  }
  return socket;
}

}  // namespace

int Socket::connect(const SocketAddress& address, std::optional<unsigned> traffic_class,
                    const std::optional<SocketAddress>& source) {
  *this = Socket(open_socket(address.family(), traffic_class));
  if (!descriptor_) return EAFNOSUPPORT;
  // Only on this side, since it also ends a connection whose peer is alive but doesn't read, as a client may be.
  set_option(fd(), IPPROTO_TCP, TCP_USER_TIMEOUT, fatal_silence_s * 1000);
  tune_for(address);
  if (source) {
    set_option(fd(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    if (bind(fd(), source->get(), source->size()) < 0) return errno;
  }
  return ::connect(fd(), address.get(), address.size()) == 0 || errno == EINPROGRESS ? 0 : errno;
}

void Socket::tune_for(const SocketAddress& peer) const {
  set_option(fd(), IPPROTO_TCP, TCP_NODELAY, 1);
  if (peer.is_loopback()) {
    // Nothing here can be congested, so pacing such as BBR's only costs time. Nor can a peer die unnoticed.
    constexpr std::string_view plainest = "reno";
    if (setsockopt(fd(), IPPROTO_TCP, TCP_CONGESTION, plainest.data(), plainest.size()) < 0) {
      log(LogLevel::debug, "cannot choose a congestion control: errno {}", errno);
    }
    return;
  }
  // Connections that fall idle together would be probed together, and thousands of probes at once overflow the
  // kernel's queues.
  const int idle_s = 2 + fd() % 3;
  set_option(fd(), IPPROTO_TCP, TCP_KEEPIDLE, idle_s);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(fd(), IPPROTO_TCP, TCP_KEEPCNT, fatal_silence_s - idle_s);
  set_option(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

ssize_t Socket::peek(std::byte& next) const { return count_or_error(recv(fd(), &next, 1, MSG_PEEK)); }

ssize_t Socket::send(ConstBytes bytes) const {
  iovec part{const_cast<std::byte*>(bytes.data()), bytes.size()};
  return send({&part, 1}, false);
}

ssize_t Socket::send(std::span<iovec> parts, bool more_follows) const {
  if (tls_) return tls_->send(parts, more_follows);
  const int flags = MSG_NOSIGNAL | (more_follows ? MSG_MORE : 0);
  return thread_sanitizer::send(parts, [&] {
    if (parts.size() == 1) return count_or_error(::send(fd(), parts[0].iov_base, parts[0].iov_len, flags));
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    return count_or_error(sendmsg(fd(), &message, flags));
  });
}

ssize_t Socket::receive(Bytes into) const {
  return tls_ ? tls_->receive(into) : count_or_error(recv(fd(), into.data(), into.size(), 0));
}

ssize_t Socket::receive(std::span<iovec> parts) const {
  if (parts.front().iov_len == 0) parts = parts.subspan(1);
  if (parts.size() == 1) return count_or_error(recv(fd(), parts[0].iov_base, parts[0].iov_len, 0));
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return count_or_error(recvmsg(fd(), &message, 0));
}

MpaParser::State Socket::receive_mpa_frame(MpaParser& parser, int& error) const {
  std::array<std::byte, MpaParser::max_size> buffer;
  auto state = MpaParser::State::incomplete;
  while (state == MpaParser::State::incomplete) {
    const ssize_t count = receive({buffer.data(), parser.wanted()});
    if (count <= 0) {
      error = count == 0 ? ECONNRESET : static_cast<int>(-count);
      break;
    }
    state = parser.feed({buffer.data(), static_cast<std::size_t>(count)});
  }
  return state;
}

void Socket::finish_sending() const noexcept {
  if (shutdown(fd(), SHUT_WR) < 0 && errno != ENOTCONN) log(LogLevel::error, "cannot shut a socket: errno {}", errno);
}

void Socket::close_gracefully() noexcept {
  finish_sending();
  descriptor_ = Descriptor();
}

void Socket::reset() noexcept {
  tls_.reset();
  if (!descriptor_) return;
  // Connecting to no address is how Linux aborts a connection for every holder of the socket.
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  if (::connect(fd(), &nowhere, sizeof nowhere) < 0) finish_sending();
  descriptor_ = Descriptor();
}

std::uint32_t Socket::segment_size() const {
  int size = 0;
  socklen_t length = sizeof size;
  check(getsockopt(fd(), IPPROTO_TCP, TCP_MAXSEG, &size, &length), "ask for a socket's segment size");
  return static_cast<std::uint32_t>(size);
}

Delivery Socket::delivery() const {
  tcp_info info{};
  socklen_t length = sizeof info;
  check(getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &length), "ask for a socket's state");
  if (info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0) return Delivery::complete;
  // Probes of a closed window grow minutes apart, so silence alone proves nothing.
  const std::uint32_t silence = std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
  const bool owed = (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < silence) || info.tcpi_probes >= 3;
  return owed && silence >= suspect_silence_ms ? Delivery::unanswered : Delivery::under_way;
}

std::uint64_t Socket::backlog() const {
  int bytes = 0;
  return ioctl(fd(), TIOCOUTQ, &bytes) == 0 ? bytes + unsent() : 0;
}

bool Socket::is_connected_to_itself() const {
  sockaddr_storage peer{};
  socklen_t length = sizeof peer;
  auto* address = reinterpret_cast<sockaddr*>(&peer);
  return getpeername(fd(), address, &length) == 0 && SocketAddress(address) == local_address_of(fd());
}

Descriptor open_listening_socket(const SocketAddress& address, std::optional<unsigned> traffic_class) {
  Descriptor socket = open_socket(address.family(), traffic_class);
  if (!socket) fail(Errc::no_device, "cannot listen on {}: this host has no IPv6", address.to_string());
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (address.family() == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1);
  // The kernel cuts the backlog down to net.core.somaxconn.
  if (bind(socket.get(), address.get(), address.size()) < 0 || listen(socket.get(), INT_MAX) < 0) {
    const int error = errno;
    if (error != EADDRNOTAVAIL) throw errno_error("listen on " + address.to_string(), error);
    fail(Errc::no_device, "cannot listen on {}: this host has no such address; `ip address` lists those it has",
         address.to_string());
  }
  return socket;
}

}  // namespace longarm::fabric::tcp
