// The TLS stream alone, on a pair of sockets.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "fabric/tcp/tls.hpp"
#include "support/checks.hpp"

namespace longarm::test {
namespace {

using fabric::tcp::Tls;

std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()), "make sockets");
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

struct TlsPair {
  explicit TlsPair(unsigned char servers_key = 1)
      : client(sockets[0].get(), fabric::PresharedKey{.key = {1}}),
        server(sockets[1].get(), [=](const auto&) { return fabric::PresharedKey::Key{servers_key}; }) {
    std::array<std::byte, 1> nothing{};
    for (int flight = 0; flight < 2; ++flight) {
      client.receive(nothing);
      server.receive(nothing);
    }
  }

  /// Sends all the parts from the client, and returns what the server gets, `step` bytes at a time.
  std::vector<std::byte> carry(std::vector<iovec> parts, std::size_t step) {
    std::vector<std::byte> received;
    std::vector<std::byte> piece(step);
    for (bool moving = true; moving;) {
      std::size_t taken = std::max<ssize_t>(client.send(parts, false), 0);
      for (iovec& part : parts) {
        const std::size_t done = std::min(taken, part.iov_len);
        part = {static_cast<std::byte*>(part.iov_base) + done, part.iov_len - done};
        taken -= done;
      }
      const ssize_t filled = server.fill();
      wire_bytes += std::max<ssize_t>(filled, 0);
      for (ssize_t count = 0;
           (count = server.decrypt(Bytes(piece).first(step / 2), Bytes(piece).subspan(step / 2))) > 0;)
        received.insert(received.end(), piece.begin(), piece.begin() + count);
      moving = filled > 0;
    }
    return received;
  }

  std::array<Descriptor, 2> sockets = socket_pair();
  Tls client;
  Tls server;
  std::size_t wire_bytes = 0;
};

RC_GTEST_PROP(TlsRecords, CarryPartsOfAnySizes, (const std::vector<std::uint16_t>& sizes, std::uint16_t step)) {
  std::vector<std::byte> data = pattern(std::accumulate(sizes.begin(), sizes.end(), std::size_t{0}));
  std::vector<iovec> parts;
  parts.reserve(sizes.size());
  std::byte* at = data.data();
  for (const std::uint16_t size : sizes) parts.push_back({std::exchange(at, at + size), size});
  RC_ASSERT(TlsPair().carry(parts, 256U + step) == data);
}

TEST(TlsRecords, ChangeTheirKeyAsTheyGo) {
  std::vector<std::byte> data = pattern(4_MiB);
  TlsPair steady;
  TlsPair changing;
  changing.client.records_per_key = 4;
  EXPECT_EQ(steady.carry({{data.data(), data.size()}}, 64_KiB), data);
  EXPECT_EQ(changing.carry({{data.data(), data.size()}}, 64_KiB), data);
  constexpr std::size_t key_update_size = 27;
  EXPECT_EQ(changing.wire_bytes - steady.wire_bytes, 4_MiB / 16_KiB / 4 * key_update_size);
}

TEST(TlsRecords, NeedTheKeyAndNotJustItsIdentity) {
  EXPECT_TRUE(TlsPair(1).server.is_established());
  const TlsPair strangers(2);
  EXPECT_FALSE(strangers.server.is_established() || strangers.client.is_established());
}

}  // namespace
}  // namespace longarm::test
