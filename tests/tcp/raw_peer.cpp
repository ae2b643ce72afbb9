#include "tcp/raw_peer.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "base/error.hpp"

namespace longarm::fabric::tcp::test {

void RawRig::Peer::put(ConstBytes bytes) {
  rig_->run_until([&] {
    const ssize_t count = ::send(fd(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0) return errno != EAGAIN;
    bytes = bytes.subspan(count);
    return bytes.empty();
  });
}

Memory RawRig::Peer::get(std::size_t count) {
  Memory bytes(count);
  std::size_t have = 0;
  rig_->run_until([&] {
    const ssize_t got = recv(fd(), bytes.data() + have, count - have, MSG_DONTWAIT);
    if (got <= 0) return got == 0 || errno != EAGAIN;
    have += got;
    return have == count;
  });
  bytes.resize(have);
  return bytes;
}

MpaFrame RawRig::Peer::get_mpa_frame(MpaFrame::Kind kind) {
  MpaParser parser(kind);
  while (parser.wanted() != 0) {
    const Memory bytes = get(parser.wanted());
    if (bytes.empty() || parser.feed(bytes) == MpaParser::State::invalid) throw std::runtime_error("no greeting");
  }
  return parser.mpa_frame();
}

Memory RawRig::Peer::get_frame() {
  const Memory start = get(control_size);
  if (start.size() < control_size) return {};
  const std::size_t size = Header(start.data()).frame_size();
  const Memory frame = start + get(size - control_size);
  return frame.size() == size ? frame : Memory();
}

std::optional<Fault> RawRig::Peer::get_terminate() {
  for (Memory frame = get_frame(); !frame.empty(); frame = get_frame()) {
    if (Header(frame.data()).message() != Message::terminate) continue;
    EXPECT_TRUE(get(1).empty()) << "something followed a Terminate";
    return decode_terminate(Header(frame.data()));
  }
  return std::nullopt;
}

bool RawRig::Peer::has_input() const {
  pollfd wait{fd(), POLLIN, 0};
  return ::poll(&wait, 1, 0) == 1;
}

RawRig::Peer RawRig::call() {
  Descriptor socket(check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket"));
  check(::connect(socket.get(), listener->address().get(), listener->address().size()), "connect");
  return {*this, std::move(socket)};
}

RawRig::Peer RawRig::join(const MpaFrame& request) {
  Peer peer = call();
  peer.put(encode(request));
  accept();
  peer.get_mpa_frame(MpaFrame::Kind::reply);
  return peer;
}

RawRig::Peer RawRig::pick_up() {
  int fd = -1;
  run_until([&] { return (fd = accept4(raw_listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0; });
  return {*this, Descriptor(fd)};
}

void RawRig::expect_service() {
  const auto both = connect();
  both.first.send("still there?");
  run_until([&] { return !both.second.messages.empty() || both.second.closed; });
  EXPECT_FALSE(both.second.closed);
}

}  // namespace longarm::fabric::tcp::test
