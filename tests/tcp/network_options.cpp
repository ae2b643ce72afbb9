// The traffic class and the wish for CRCs, on the sockets and on the wire.

#include <netinet/in.h>

#include "tcp/raw_peer.hpp"

namespace longarm::fabric::tcp::test {
namespace {

class WithNetworkOptions : public RawRig {
 protected:
  void use(const NetworkOptions& network) {
    listener.reset();
    manager = fabric->create_manager({}, network);
    listen_on("127.0.0.1");
  }

  /// Of this process's connected IPv4 sockets.
  static std::vector<int> traffic_classes() {
    std::vector<int> classes;
    for (int fd = 3; fd < 256; ++fd) {
      sockaddr_in peer{};
      socklen_t peer_size = sizeof peer;
      int value = 0;
      socklen_t value_size = sizeof value;
      if (getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &peer_size) == 0 && peer.sin_family == AF_INET &&
          getsockopt(fd, IPPROTO_IP, IP_TOS, &value, &value_size) == 0) {
        classes.push_back(value);
      }
    }
    return classes;
  }
};

TEST_F(WithNetworkOptions, BothEndsHaveTheTrafficClass) {
  use({.traffic_class = 104});
  connect();
  EXPECT_EQ(traffic_classes(), (std::vector{104, 104}));
}

TEST_F(WithNetworkOptions, AServerThatWantsCrcsAsksEveryClientAndChecksThem) {
  use({.crc = true});
  Peer peer = call();
  peer.put(encode(MpaFrame{}));
  accept();
  EXPECT_TRUE(peer.get_mpa_frame(MpaFrame::Kind::reply).crc);
  peer.put(write_frame(placeholder_key, 0, {}));  // Its CRC is zero.
  EXPECT_EQ(peer.get_terminate(), Fault::crc);
}

TEST_F(WithNetworkOptions, AClientThatWantsCrcsAsksAndSendsThemWhateverTheReply) {
  use({.crc = true});
  dial(raw_address());
  Peer peer = pick_up();
  EXPECT_TRUE(peer.get_mpa_frame(MpaFrame::Kind::request).crc);
  peer.put(encode(MpaFrame{.kind = MpaFrame::Kind::reply}));
  EXPECT_TRUE(crc_matches(peer.get_frame()));
}

}  // namespace
}  // namespace longarm::fabric::tcp::test
