#include "local/socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <xxhash.h>

#include <array>
#include <cstring>
#include <fstream>

#include "base/error.hpp"

namespace longarm::local {
namespace {

struct AbstractAddress {
  explicit AbstractAddress(std::uint64_t name) {
    const std::string text = fmt::format("longarm-{:016x}", name);
    text.copy(&address.sun_path[1], text.size());
    size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + text.size());
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX, .sun_path{}};
  socklen_t size = 0;
};

/// One byte or a file's stamp, with room for two descriptors beside it.
struct Envelope {
  Envelope() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  FileStamp stamp;
  iovec part{&stamp, sizeof stamp};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
  msghdr header{};
};

Descriptor unix_socket() {
  return Descriptor::make(
      [] { return check(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "create a Unix socket"); });
}

}  // namespace

std::uint64_t host_identity() {
  const ForkGuard guard;
  static const std::string boot = [] {
    std::string id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
    return id;
  }();
  struct stat network {};
  if (boot.empty() || stat("/proc/thread-self/ns/net", &network) != 0) return 0;
  return XXH3_64bits_withSeed(boot.data(), boot.size(), network.st_ino);
}

Descriptor listen_locally(std::uint64_t name) {
  Descriptor listener = unix_socket();
  const AbstractAddress address(name);
  check(bind(listener.get(), address.get(), address.size), "bind a Unix socket");
  check(listen(listener.get(), SOMAXCONN), "listen on a Unix socket");
  return listener;
}

Descriptor present_ticket(std::uint64_t name, std::uint64_t ticket) {
  Descriptor connection = unix_socket();
  const AbstractAddress address(name);
  if (connect(connection.get(), address.get(), address.size) < 0 ||
      send(connection.get(), &ticket, sizeof ticket, MSG_NOSIGNAL) < 0) {
    const int reason = errno;
    connection = {};
    errno = reason;
  }
  return connection;
}

std::optional<std::uint64_t> receive_ticket(int socket) {
  std::uint64_t ticket = 0;
  const ssize_t size = recv(socket, &ticket, sizeof ticket, 0);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  return size == sizeof ticket ? ticket : 0;
}

bool is_own_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  check(getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size), "ask who a local client is");
  return peer.uid == geteuid();
}

void send_descriptors(int socket, int region, int status, const std::optional<FileStamp>& file_stamp) {
  const std::array<int, 2> descriptors{region, status};
  Envelope envelope;
  envelope.stamp = file_stamp.value_or(FileStamp());
  if (!file_stamp) envelope.part.iov_len = 1;
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptors);
  std::memcpy(CMSG_DATA(rights), descriptors.data(), sizeof descriptors);
  check(sendmsg(socket, &envelope.header, MSG_NOSIGNAL), "pass a region's descriptor");
}

std::optional<LocalDescriptors> receive_descriptors(int socket) {
  const ForkGuard guard;
  Envelope envelope;
  const ssize_t size = recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC);
  if (size <= 0) return std::nullopt;
  std::array<int, 2> descriptors{-1, -1};
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights != nullptr && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
    std::memcpy(descriptors.data(), CMSG_DATA(rights), std::min(sizeof descriptors, rights->cmsg_len - CMSG_LEN(0)));
  }
  LocalDescriptors received{Descriptor(descriptors[0]), Descriptor(descriptors[1])};
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) throw errno_error("receive a region's descriptor", EMFILE);
  if (!received.status) return std::nullopt;
  if (size == sizeof envelope.stamp) received.file_stamp = envelope.stamp;
  return received;
}

}  // namespace longarm::local
