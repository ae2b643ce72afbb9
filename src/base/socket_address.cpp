#include "base/socket_address.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <longarm/bytes.hpp>
#include <memory>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm {
namespace {

/// Returns getaddrinfo's code.
int look_up(const HostAndPort& name, int flags, std::vector<SocketAddress>& addresses) {
  addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int code = getaddrinfo(name.host.c_str(), nullptr, &hints, &first)) return code;
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    const SocketAddress address = SocketAddress(entry->ai_addr).with_port(name.port);
    if (std::find(addresses.begin(), addresses.end(), address) == addresses.end()) addresses.push_back(address);
  }
  return 0;
}

std::uint16_t parse_port(std::string_view port, std::string_view address) {
  std::uint16_t number = 0;
  const auto [stop, error] = std::from_chars(port.data(), port.data() + port.size(), number);
  if (error != std::errc() || stop != port.data() + port.size()) {
    fail(Errc::invalid_argument, "address {} has port {}, but a port is a number from 0 to 65535", quote(address),
         quote(port));
  }
  return number;
}

ConstBytes host_bytes(const SocketAddress& address) {
  if (address.family() == AF_INET) return {&reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr, 4};
  return {&reinterpret_cast<const sockaddr_in6*>(address.get())->sin6_addr, 16};
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    std::memcpy(&storage_.v4, address, offsetof(sockaddr_in, sin_zero));
    return;
  }
  sockaddr_in6 v6{};
  std::memcpy(&v6, address, sizeof v6);
  if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
    storage_.v4 = {
        .sin_family = AF_INET, .sin_port = v6.sin6_port, .sin_addr = {v6.sin6_addr.s6_addr32[3]}, .sin_zero{}};
  } else {
    v6.sin6_flowinfo = 0;
    storage_.v6 = v6;
  }
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress changed = *this;
  changed.storage_.v4.sin_port = htons(port);  // Both families keep it in the same place.
  return changed;
}

bool SocketAddress::is_loopback() const {
  if (family() == AF_INET) return ntohl(storage_.v4.sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
  return IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr);
}

bool SocketAddress::is_wildcard() const {
  if (family() == AF_INET) return storage_.v4.sin_addr.s_addr == INADDR_ANY;
  return IN6_IS_ADDR_UNSPECIFIED(&storage_.v6.sin6_addr);
}

bool SocketAddress::is_link_local() const {
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&storage_.v6.sin6_addr);
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  if (getnameinfo(get(), size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) return "?";
  return text.data();
}

std::string SocketAddress::to_string() const { return HostAndPort{host(), port()}.to_string(); }

bool SocketAddress::operator==(const SocketAddress& other) const {
  return family() == other.family() && std::memcmp(get(), other.get(), size()) == 0;
}

HostAndPort HostAndPort::parse(std::string_view text, std::uint16_t fallback_port) {
  text = trim(text);
  std::string_view host = text;
  std::string_view rest;
  if (const std::size_t close = text.find(']'); text.starts_with('[') && close != std::string_view::npos) {
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
  } else if (const std::size_t colon = text.find(':'); colon != std::string_view::npos && colon == text.rfind(':')) {
    host = text.substr(0, colon);
    rest = text.substr(colon);
  }
  if (host.empty() || host.find_first_of("[]/@ \t") != std::string_view::npos || printable(host) != host ||
      (!rest.empty() && rest[0] != ':')) {
    fail(Errc::invalid_argument, "{} is not an address; write host, host:port or [ipv6]:port", quote(text));
  }
  return {std::string(host), rest.empty() ? fallback_port : parse_port(rest.substr(1), text)};
}

std::string HostAndPort::to_string() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::optional<SocketAddress> HostAndPort::numeric() const {
  std::vector<SocketAddress> addresses;
  if (look_up(*this, AI_NUMERICHOST, addresses) != 0) return std::nullopt;
  return addresses.front();
}

std::vector<SocketAddress> HostAndPort::resolve() const {
  std::vector<SocketAddress> addresses;
  if (const int code = look_up(*this, 0, addresses)) {
    fail(Errc::unreachable, "cannot resolve host {}: {}", quote(host), gai_strerror(code));
  }
  return addresses;
}

SocketAddress local_address_of(int fd) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  check(getsockname(fd, address, &length), "ask for a socket's address");
  return SocketAddress(address);
}

std::optional<SocketAddress> routed_source(const SocketAddress& peer) {
  const auto probe = Descriptor::make([&] { return socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (!probe && errno == EAFNOSUPPORT) return std::nullopt;
  if (::connect(check(probe.get(), "create a socket"), peer.get(), peer.size()) != 0) return std::nullopt;
  return local_address_of(probe.get()).with_port(0);
}

bool is_this_host(const SocketAddress& address) {
  return address.is_loopback() || address.is_wildcard() || routed_source(address) == address.with_port(0);
}

bool InterfaceAddress::reaches(const SocketAddress& other) const {
  if (other.family() != address.family() || netmask.family() != address.family()) return false;
  const ConstBytes own = host_bytes(address);
  for (std::size_t index = 0; index < own.size(); ++index) {
    if (((own[index] ^ host_bytes(other)[index]) & host_bytes(netmask)[index]) != std::byte{0}) return false;
  }
  return true;
}

std::vector<InterfaceAddress> host_addresses() {
  ifaddrs* first = nullptr;
  check(getifaddrs(&first), "list this host's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> addresses;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) continue;
    addresses.push_back({entry->ifa_name, SocketAddress(address), (entry->ifa_flags & IFF_UP) != 0,
                         entry->ifa_netmask != nullptr ? SocketAddress(entry->ifa_netmask) : SocketAddress()});
  }
  return addresses;
}

Location Location::parse(std::string_view text, std::string_view kind, std::string_view example) {
  constexpr std::string_view scheme = "longarm://";
  std::string_view rest = text;
  if (lower_case(rest.substr(0, scheme.size())) == scheme) rest.remove_prefix(scheme.size());
  const std::size_t slash = rest.find('/');
  if (slash == std::string_view::npos || slash == 0 || slash + 1 == rest.size()) {
    std::string placeholder(kind);
    for (char& letter : placeholder) letter = static_cast<char>(std::toupper(letter));
    fail(Errc::invalid_argument, "{} doesn't name a {}; write ADDRESS/{}, such as node1/{}", quote(text), kind,
         placeholder, example);
  }
  return {std::string(trim(rest.substr(0, slash))), std::string(rest.substr(slash + 1))};
}

}  // namespace longarm
