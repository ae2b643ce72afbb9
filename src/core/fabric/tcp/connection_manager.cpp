#include "fabric/tcp/connection_manager.hpp"

#include <sys/socket.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "fabric/tcp/connection.hpp"
#include "fabric/tcp/socket_owner.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr int accepts_per_service = 32;
/// A pending connection is kept for at least this long, so that in a burst of real clients none displaces another.
constexpr std::chrono::milliseconds pending_grace(50);

/// One that has named a key needs another round trip, and some work at the client.
constexpr std::chrono::seconds keyed_grace(2);

void check_private_data(ConstBytes data, std::size_t limit) {
  if (data.size() > limit) fail(Errc::too_large, "{} bytes of private data are more than {}", data.size(), limit);
}

class SoftRequest final : public ConnectRequest {
 public:
  SoftRequest(std::shared_ptr<Device> device, Socket socket, const SocketAddress& peer, MpaFrame request)
      : device_(std::move(device)),
        socket_(std::move(socket)),
        peer_(peer),
        local_(local_address_of(socket_.fd())),
        request_(std::move(request)),
        probe_target_(ProbeTarget::take_from(request_.data, max_connect_data)) {}
  ~SoftRequest() override { reject({}); }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return device_; }
  [[nodiscard]] const SocketAddress& peer_address() const override { return peer_; }
  [[nodiscard]] std::optional<uid_t> peer_user() const override { return owner_of_socket(peer_, local_address()); }
  [[nodiscard]] const SocketAddress& local_address() const override { return local_; }
  [[nodiscard]] ConstBytes data() const override { return request_.data; }
  [[nodiscard]] ConstBytes key_identity() const override {
    return socket_.tls() != nullptr ? socket_.tls()->identity() : ConstBytes();
  }

  std::unique_ptr<QueuePair> accept(const QueuePairConfig& config, ConstBytes data) override {
    check_private_data(data, max_accept_data);
    auto connection = std::make_unique<Connection>(config);
    socket_.tune_for(peer_);
    connection->accept(std::move(socket_), request_, probe_target_, config, data);
    return connection;
  }

  void reject(ConstBytes data) noexcept override {
    if (!socket_) return;
    MpaFrame reply = reply_to(request_, 0, 0, data.first(std::min(data.size(), max_reject_data)));
    reply.rejected = true;
    if (socket_.send(encode(reply)) > 0) socket_.close_gracefully();
    socket_.reset();
  }

 private:
  std::shared_ptr<Device> device_;
  Socket socket_;
  SocketAddress peer_;
  SocketAddress local_;
  MpaFrame request_;
  std::optional<ProbeTarget> probe_target_;
};

}  // namespace

class SoftConnectionManager::SoftListener final : public Listener {
 public:
  SoftListener(SoftConnectionManager& manager, const SocketAddress& address, OnRequest on_request)
      : manager_(manager),
        socket_(open_listening_socket(address, manager.network_.traffic_class)),
        address_(local_address_of(fd())),
        on_request_(std::make_shared<OnRequest>(std::move(on_request))) {
    manager_.epoll_.add(fd(), manager_.resume_at_ == never ? EPOLLIN : 0U, this);
    manager_.listeners_.push_back(this);
  }

  ~SoftListener() override {
    std::erase(manager_.listeners_, this);
    std::erase_if(manager_.notices_, [this](const Notice& notice) { return notice.listener == this; });
    for (auto next = manager_.pending_.begin(); next != manager_.pending_.end();) {
      if (const auto pending = next++; pending->listener == this) manager_.drop(pending);
    }
    manager_.epoll_.remove(fd());
    // A child that was made without `fork`'s handlers, and has not called exec, would go on listening.
    if (shutdown(fd(), SHUT_RDWR) < 0) log(LogLevel::error, "cannot stop listening: errno {}", errno);
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return manager_.device_; }
  [[nodiscard]] const SocketAddress& address() const override { return address_; }
  [[nodiscard]] int fd() const { return socket_.get(); }

  void announce(std::unique_ptr<ConnectRequest> connect_request) const {
    const auto on_request = on_request_;  // It may destroy this listener.
    (*on_request)(std::move(connect_request));
  }

 private:
  SoftConnectionManager& manager_;
  Descriptor socket_;
  SocketAddress address_;
  std::shared_ptr<OnRequest> on_request_;
};

/// TCP finds its own way, so every route is found at the next `service`.
class SoftConnectionManager::SoftRoute final : public Route {
 public:
  SoftRoute(SoftConnectionManager& manager, const SocketAddress& address, OnRoute on_route)
      : manager_(manager), address_(address), on_route_(std::move(on_route)) {
    manager_.notices_.push_back({.route = this});
    manager_.wakeup_.signal();
  }

  ~SoftRoute() override {
    if (!announced_) std::erase_if(manager_.notices_, [this](const Notice& notice) { return notice.route == this; });
  }

  [[nodiscard]] std::shared_ptr<Device> device() const override { return manager_.device_; }

  std::unique_ptr<QueuePair> connect(const QueuePairConfig& config, ConstBytes data) override {
    check_private_data(data, max_connect_data);
    auto connection = std::make_unique<Connection>(config);
    connection->connect(address_, manager_.source, manager_.network_, config, data);
    return connection;
  }

  void announce() {
    announced_ = true;
    const OnRoute on_route = std::move(on_route_);  // It may destroy this route.
    on_route(nullptr);
  }

 private:
  SoftConnectionManager& manager_;
  SocketAddress address_;
  OnRoute on_route_;
  bool announced_ = false;
};

SoftConnectionManager::SoftConnectionManager(std::shared_ptr<Device> device, const NetworkOptions& network)
    : device_(std::move(device)), network_(network) {
  epoll_.add(wakeup_.fd(), EPOLLIN, nullptr);
  epoll_.add(alarm_.fd(), EPOLLIN, nullptr);
}

std::unique_ptr<Listener> SoftConnectionManager::listen(const SocketAddress& address, OnRequest on_request) {
  return std::make_unique<SoftListener>(*this, address, std::move(on_request));
}

std::unique_ptr<Route> SoftConnectionManager::find_route(const SocketAddress& address, OnRoute on_route) {
  return std::make_unique<SoftRoute>(*this, address, std::move(on_route));
}

void SoftConnectionManager::service() {
  const TimePoint now = Clock::now();
  std::array<epoll_event, 32> found;
  // An event's tag is only compared, never followed: handling one event may drop the pending connection of another.
  for (const epoll_event event : epoll_.wait(found, 0)) {
    const void* tag = event.data.ptr;
    if (const auto listener = std::ranges::find(listeners_, tag); listener != listeners_.end()) {
      accept_from(**listener, now);
      continue;
    }
    const auto pending = std::ranges::find_if(pending_, [tag](const Pending& each) { return &each == tag; });
    if (pending != pending_.end() && read_request(*pending)) drop(pending);
  }
  keep_time(now);
  deliver_notices();
}

void SoftConnectionManager::accept_from(SoftListener& listener, TimePoint now) {
  for (int count = 0; count < accepts_per_service; ++count) {
    if (pending_.size() >= max_pending && !make_room(now)) return pause_accepting(now + pending_grace / 4);
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* peer = reinterpret_cast<sockaddr*>(&storage);
    Socket socket(
        Descriptor::make([&] { return accept4(listener.fd(), peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC); }));
    try {
      if (!socket) {
        const int error = errno;
        if (error == EAGAIN) return;
        if (error == ECONNABORTED || error == EINTR) continue;
        // The kernel reports EMFILE even if nobody waits, so only a first attempt is worth dropping a pending
        // connection.
        if (error == EMFILE && (count != 0 || make_room(now))) return;
        throw errno_error("accept a connection", error);
      }
      Pending pending{&listener, std::move(socket), SocketAddress(peer), now};
      if (read_request(pending)) continue;
      PendingList added;
      added.push_back(std::move(pending));
      epoll_.add(added.back().socket.fd(), EPOLLIN, &added.back());
      added.back().watched = true;
      pending_.splice(pending_.end(), added);
    } catch (const Error& error) {
      // The listener stays readable, so trying again at once would spin.
      log(LogLevel::warning, "{}", error.what());
      return pause_accepting(now + pending_grace);
    }
  }
}

/// Drops the oldest pending connection whose grace has passed.
bool SoftConnectionManager::make_room(TimePoint now) {
  const auto is_overdue = [now](const Pending& pending) {
    const Tls* const tls = pending.socket.tls();
    return now >= pending.since + (tls != nullptr && !tls->identity().empty() ? keyed_grace : pending_grace);
  };
  for (auto pending = pending_.begin(); pending != pending_.end(); ++pending) {
    if (!is_overdue(*pending) || (!read_request(*pending) && !is_overdue(*pending))) continue;
    drop(pending);
    return true;
  }
  return false;
}

void SoftConnectionManager::pause_accepting(TimePoint until) {
  for (SoftListener* listener : listeners_) epoll_.change(listener->fd(), until == never ? EPOLLIN : 0U, listener);
  resume_at_ = until;
}

/// Reads what a pending connection has sent. Returns true if there is nothing more to wait for.
bool SoftConnectionManager::read_request(Pending& pending) {
  if (!pending.has_spoken) {
    std::byte first{};
    if (const ssize_t count = pending.socket.peek(first); count <= 0) return count != -EAGAIN;
    pending.has_spoken = true;
    try {
      if (first == Tls::first_byte) pending.socket.start_tls(find_key);
    } catch (const Error& error) {
      log(LogLevel::warning, "dropped a connection from {}: {}", pending.address.to_string(), error.what());
      return true;
    }
  }
  int error = 0;
  const auto state = pending.socket.receive_mpa_frame(pending.parser, error);
  if (state == MpaParser::State::incomplete) return error != EAGAIN;
  if (state == MpaParser::State::invalid) {
    log(LogLevel::info, "dropped a connection from {} that isn't iWARP", pending.address.to_string());
    return true;
  }
  unwatch(pending);
  MpaFrame request = pending.parser.mpa_frame();
  request.crc = request.crc || network_.crc;  // Either side may ask, and the Reply then says so.
  const bool wants_markers = request.markers;
  auto connect_request =
      std::make_unique<SoftRequest>(device_, std::move(pending.socket), pending.address, std::move(request));
  if (wants_markers) {
    log(LogLevel::warning, "refused {}: it wants MPA markers, which tcp doesn't send", pending.address.to_string());
  } else {
    notices_.push_back({.listener = pending.listener, .connect_request = std::move(connect_request)});
  }
  return true;
}

void SoftConnectionManager::unwatch(Pending& pending) {
  if (std::exchange(pending.watched, false)) epoll_.remove(pending.socket.fd());
}

void SoftConnectionManager::drop(PendingList::iterator pending) {
  unwatch(*pending);
  pending_.erase(pending);
}

void SoftConnectionManager::keep_time(TimePoint now) {
  while (!pending_.empty() && now >= pending_.front().since + request_timeout) make_room(now);
  if (now >= resume_at_) pause_accepting(never);
  const TimePoint next = std::min(resume_at_, pending_.empty() ? never : pending_.front().since + request_timeout);
  if (std::exchange(alarm_at_, next) != next) alarm_.set(next);
}

void SoftConnectionManager::deliver_notices() {
  wakeup_.clear();
  // Routes that the callbacks ask for wait for the next round, and have signalled it.
  for (std::size_t due = notices_.size(); due != 0 && !notices_.empty(); --due) {
    Notice notice = std::move(notices_.front());
    notices_.pop_front();
    try {
      notice.route != nullptr ? notice.route->announce() : notice.listener->announce(std::move(notice.connect_request));
    } catch (...) {
      wakeup_.signal();
      throw;
    }
  }
}

}  // namespace longarm::fabric::tcp
