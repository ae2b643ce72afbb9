#include "fabric/tcp/dialer.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::fabric::tcp {

Dialer::Step Dialer::dial(Socket& socket, CloseReason& outcome) {
  if (request_.revision == 2) outcome = {CloseReason::Cause::unreachable, "no answer to the TCP connection request"};
  unsent_ = encode(request_);
  if (const int error = socket.connect(address_, traffic_class_, source_); error != 0) return give_up(error, outcome);
  if (key_) socket.start_tls(*key_);
  return advance(socket, outcome);  // On loopback it is connected already.
}

Dialer::Step Dialer::advance(const Socket& socket, CloseReason& outcome) {
  if (unsent_.empty()) return read_reply(socket, outcome);
  const ssize_t count = socket.send(unsent_);
  if (count == -EAGAIN && key_ && socket.unsent() == 0) {
    outcome.detail = "TCP connected, but no TLS reply: is it a Longarm server?";
    return Step::await_readable;
  }
  if (count == -EAGAIN) return Step::await_writable;
  if (count < 0) return give_up(static_cast<int>(-count), outcome);
  unsent_.erase(unsent_.begin(), unsent_.begin() + count);
  if (request_.revision == 2) outcome.detail = "TCP connected, but no iWARP reply: is it a Longarm server?";
  return unsent_.empty() ? Step::await_readable : Step::await_writable;
}

Dialer::Step Dialer::read_reply(const Socket& socket, CloseReason& outcome) {
  int error = 0;
  switch (socket.receive_mpa_frame(parser_, error)) {
    case MpaParser::State::complete:
      return Step::answered;
    case MpaParser::State::incomplete:
      return error == EAGAIN ? Step::await_readable : give_up(error, outcome);
    case MpaParser::State::invalid:
      break;
  }
  if (socket.is_connected_to_itself()) return give_up(ECONNREFUSED, outcome);
  outcome = {CloseReason::Cause::foreign,
             fmt::format("it answered {}, which isn't iWARP: is it a Longarm server?", quote(parser_.seen().text()))};
  return Step::failed;
}

Dialer::Step Dialer::give_up(int error, CloseReason& outcome) {
  if (error == ECONNREFUSED) {
    outcome = {CloseReason::Cause::refused, "connection refused: nothing listens there"};
    return Step::failed;
  }
  if (key_ && (error == EPROTO || error == EBADMSG || error == ECONNRESET || error == EPIPE)) {
    outcome = {CloseReason::Cause::no_tls, "TCP connected, but the TLS handshake failed"};
    return Step::failed;
  }
  if (error != ECONNRESET && error != EPIPE) {
    outcome = {CloseReason::Cause::unreachable, lower_case(describe_errno(error))};
    return Step::failed;
  }
  outcome = {CloseReason::Cause::unreachable,
             "TCP connected, but the peer closed it with no iWARP reply: is it a Longarm server?"};
  if (request_.revision == 1 || !parser_.seen().empty()) return Step::failed;
  // This is how a peer that only knows revision 1 answers revision 2.
  request_.revision = 1;
  request_.enhanced = false;
  return Step::redial;
}

}  // namespace longarm::fabric::tcp
