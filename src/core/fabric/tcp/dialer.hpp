#pragma once

#include "fabric/queues.hpp"
#include "fabric/tcp/socket.hpp"

namespace longarm::fabric::tcp {

/// The active side of the handshake.
class Dialer {
 public:
  enum class Step : std::uint8_t {
    await_writable,
    await_readable,
    redial,    ///< Call `dial` again, once the socket is out of its epoll set.
    answered,  ///< See `reply`, which may be a refusal.
    failed,
  };

  Dialer(const SocketAddress& address, const std::optional<SocketAddress>& source,
         std::optional<unsigned> traffic_class, const PresharedKey* key, MpaFrame request)
      : address_(address),
        source_(source),
        traffic_class_(traffic_class),
        key_(key != nullptr ? std::optional(*key) : std::nullopt),
        request_(std::move(request)) {}

  /// Until the handshake ends, both keep `outcome` as it would be if the caller gave up now.
  Step dial(Socket& socket, CloseReason& outcome);
  Step advance(const Socket& socket, CloseReason& outcome);

  [[nodiscard]] const MpaFrame& request() const { return request_; }
  [[nodiscard]] MpaFrame reply() const { return parser_.mpa_frame(); }

 private:
  Step read_reply(const Socket& socket, CloseReason& outcome);
  Step give_up(int error, CloseReason& outcome);

  SocketAddress address_;
  std::optional<SocketAddress> source_;
  std::optional<unsigned> traffic_class_;
  std::optional<PresharedKey> key_;
  MpaFrame request_;
  std::vector<std::byte> unsent_;
  MpaParser parser_{MpaFrame::Kind::reply};
};

}  // namespace longarm::fabric::tcp
