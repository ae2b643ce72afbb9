#pragma once
// A peer on a bare socket, which sends whatever it is told to.

#include <optional>

#include "fabric/tcp/socket.hpp"
#include "tcp/rig.hpp"

namespace longarm::fabric::tcp::test {

class RawRig : public Rig {
 protected:
  /// The fabric goes on running while a peer waits.
  class Peer {
   public:
    Peer(RawRig& rig, Descriptor socket) : rig_(&rig), socket_(std::move(socket)) {}
    [[nodiscard]] int fd() const { return socket_.get(); }

    /// Gives up quietly if the connection ends.
    void put(ConstBytes bytes);
    /// Fewer if the connection ends.
    Memory get(std::size_t count);
    MpaFrame get_mpa_frame(MpaFrame::Kind kind);
    /// Empty if the connection ends.
    Memory get_frame();
    /// The cause in the Terminate that comes before the end, if one does.
    std::optional<Fault> get_terminate();
    [[nodiscard]] bool has_input() const;

   private:
    RawRig* rig_;
    Descriptor socket_;
  };

  /// With TCP connected to the rig's listener, and nothing sent.
  Peer call();
  /// With the handshake done. Its server is `ends.back()`.
  Peer join(const MpaFrame& request = {});

  /// A listener of the test's own, for our end to dial.
  [[nodiscard]] SocketAddress raw_address() const { return local_address_of(raw_listener_.get()); }
  Peer pick_up();

  /// A new, proper client is served.
  void expect_service();

 private:
  Descriptor raw_listener_ = open_listening_socket(listener->address().with_port(0));
};

}  // namespace longarm::fabric::tcp::test
