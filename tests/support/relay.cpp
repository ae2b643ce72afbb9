#include "support/relay.hpp"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/error.hpp"

namespace longarm::test {
namespace {

Descriptor prompt_socket() {
  Descriptor made(check(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket"));
  const int on = 1;
  check(setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "turn off delays");
  return made;
}

}  // namespace

SocketAddress numeric_address(const std::string& text) { return HostAndPort::parse(text).numeric().value(); }

Descriptor dial(const std::string& address) {
  const SocketAddress target = numeric_address(address);
  Descriptor made = prompt_socket();
  return connect(made.get(), target.get(), target.size()) == 0 ? std::move(made) : Descriptor();
}

bool send_all(const Descriptor& socket, ConstBytes bytes) {
  return send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

Relay::Relay(std::string target, std::uint64_t trip_at, std::function<void()> on_trip, const std::string& host)
    : target_(std::move(target)), trip_at_(trip_at), on_trip_(std::move(on_trip)), listener_(prompt_socket()) {
  const SocketAddress any_port = numeric_address(host + ":0");
  check(bind(listener_.get(), any_port.get(), any_port.size()), "bind the relay");
  const int window = 256 << 10;  // What it has taken, it soon passes on.
  check(setsockopt(listener_.get(), SOL_SOCKET, SO_RCVBUF, &window, sizeof window), "limit the relay's window");
  check(listen(listener_.get(), 16), "listen");
  sockaddr_in6 bound{};
  socklen_t size = sizeof bound;
  check(getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &size), "find the relay's port");
  address_ = SocketAddress(reinterpret_cast<sockaddr*>(&bound)).to_string();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

std::vector<std::uint64_t> Relay::turns() const {
  const std::lock_guard lock(mutex_);
  return turns_;
}

std::string Relay::overheard() const {
  const std::lock_guard lock(mutex_);
  return overheard_;
}

void Relay::run(const std::stop_token& stop) {
  std::vector<std::array<Side, 2>> pairs;  // The client's side, then the server's.
  std::vector<Descriptor> abandoned;
  while (!stop.stop_requested()) {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
    for (const auto& pair : pairs) {
      for (const std::size_t side : {0U, 1U}) {
        const int events =
            (pair.at(1 - side).unsent.empty() ? POLLIN : 0) | (pair.at(side).unsent.empty() ? 0 : POLLOUT);
        watched.push_back({events == 0 ? -1 : pair.at(side).socket.get(), static_cast<short>(events), 0});
      }
    }
    if (poll(watched.data(), watched.size(), 5) <= 0) continue;
    std::this_thread::sleep_for(pause_.load());
    while (held_ && !stop.stop_requested()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::erase_if(pairs, [&](auto& pair) {
      if (pass(pair[0], pair[1], true) && pass(pair[1], pair[0], false)) return false;
      if (was_held_) abandoned.push_back(std::move(pair[1].socket));
      return true;
    });
    if (watched[0].revents == 0) continue;
    Descriptor client(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    Descriptor server = dial(target_);
    if (client && server) pairs.push_back({Side{std::move(client)}, Side{std::move(server)}});
  }
}

bool Relay::pass(Side& from, Side& to, bool upstream) {
  if (to.unsent.empty()) {
    std::array<char, 65536> chunk;
    if (passed_ == trip_at_ && !tripped_ && recv(from.socket.get(), chunk.data(), 1, MSG_PEEK | MSG_DONTWAIT) == 1) {
      on_trip_();
      tripped_ = true;
    }
    const std::size_t most = tripped_ ? chunk.size() : std::min<std::uint64_t>(chunk.size(), trip_at_ - passed_);
    const ssize_t count = recv(from.socket.get(), chunk.data(), std::max<std::size_t>(most, 1),
                               MSG_DONTWAIT | (most == 0 ? MSG_PEEK : 0));
    if (count <= 0) return count < 0 && errno == EAGAIN;
    if (most == 0) return true;
    to.unsent.assign(chunk.data(), count);
    const std::lock_guard lock(mutex_);
    if (std::exchange(upstream_, upstream) != upstream) turns_.push_back(passed_);
    if (overheard_.size() < 4096) overheard_ += to.unsent;
    passed_ += count;
    if (edit_) edit_(to.unsent, upstream);
  }
  const ssize_t sent = send(to.socket.get(), to.unsent.data(), to.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0) return errno == EAGAIN;
  to.unsent.erase(0, sent);
  return true;
}

}  // namespace longarm::test
