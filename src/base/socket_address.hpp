#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace longarm {

inline constexpr std::uint16_t default_port = 7471;

/// An IPv4 or IPv6 address with a port.
class SocketAddress {
 public:
  SocketAddress() = default;
  /// Of family AF_INET or AF_INET6. An IPv4-mapped address becomes IPv4.
  explicit SocketAddress(const sockaddr* address);

  [[nodiscard]] const sockaddr* get() const { return &storage_.any; }
  [[nodiscard]] socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
  [[nodiscard]] int family() const { return storage_.any.sa_family; }
  [[nodiscard]] std::uint16_t port() const { return ntohs(storage_.v4.sin_port); }
  [[nodiscard]] SocketAddress with_port(std::uint16_t port) const;

  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] bool is_link_local() const;

  [[nodiscard]] std::string host() const;
  /// `host:port` or `[host]:port`.
  [[nodiscard]] std::string to_string() const;
  bool operator==(const SocketAddress& other) const;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

/// An address as it was typed.
struct HostAndPort {
  std::string host;
  std::uint16_t port = default_port;

  /// Takes `host`, `host:port`, `[ipv6]`, `[ipv6]:port` or a bare IPv6 address. Throws `invalid_argument`.
  static HostAndPort parse(std::string_view text, std::uint16_t fallback_port = default_port);

  /// `host:port` or `[host]:port`.
  [[nodiscard]] std::string to_string() const;
  /// The address, if the host is a number. It doesn't block.
  [[nodiscard]] std::optional<SocketAddress> numeric() const;
  /// Blocks on DNS. Throws `unreachable`.
  [[nodiscard]] std::vector<SocketAddress> resolve() const;
};

/// What a socket is bound to.
SocketAddress local_address_of(int fd);

/// The address, with port 0, that this host would send to `peer` from. Nothing if no route leads there.
std::optional<SocketAddress> routed_source(const SocketAddress& peer);

/// Whether what is sent to the address stays on this host. Only the host's own routes decide that.
bool is_this_host(const SocketAddress& address);

struct InterfaceAddress {
  std::string interface;
  SocketAddress address;
  bool up = false;
  SocketAddress netmask{};

  /// Whether an address is in its subnet.
  [[nodiscard]] bool reaches(const SocketAddress& other) const;
};

/// Every address of this host, with port 0.
std::vector<InterfaceAddress> host_addresses();

/// `ADDRESS/REGION`, split at its first slash; a leading `longarm://` is dropped.
struct Location {
  std::string address;
  std::string region;

  /// Throws `invalid_argument` if a part is missing, saying what `kind` of thing it should name.
  static Location parse(std::string_view text, std::string_view kind = "region", std::string_view example = "weights");
};

}  // namespace longarm
