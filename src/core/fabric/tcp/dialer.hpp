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
         std::optional<unsigned> traffic_class, Greeting request)
      : address_(address), source_(source), traffic_class_(traffic_class), request_(std::move(request)) {}

  /// Until the handshake ends, both keep `outcome` as it would be if the caller gave up now.
  Step dial(Socket& socket, CloseReason& outcome);
  Step advance(const Socket& socket, CloseReason& outcome);

  [[nodiscard]] const Greeting& request() const { return request_; }
  [[nodiscard]] Greeting reply() const { return parser_.greeting(); }

 private:
  Step read_reply(const Socket& socket, CloseReason& outcome);
  Step give_up(int error, CloseReason& outcome);

  SocketAddress address_;
  std::optional<SocketAddress> source_;
  std::optional<unsigned> traffic_class_;
  Greeting request_;
  std::vector<std::byte> unsent_;
  GreetingParser parser_{Greeting::Kind::reply};
};

}  // namespace longarm::fabric::tcp
