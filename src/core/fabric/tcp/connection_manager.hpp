#pragma once

#include <deque>
#include <list>

#include "base/epoll.hpp"
#include "fabric/fabric.hpp"
#include "fabric/tcp/socket.hpp"

namespace longarm::fabric::tcp {

/// Accepts TCP connections, and makes a ConnectRequest of each that sends an MPA WorkRequest in time.
class SoftConnectionManager final : public ConnectionManager {
 public:
  /// Connections that may wait for their WorkRequest at once. Past that, the oldest makes way.
  static constexpr std::size_t max_pending = 128;
  static constexpr std::chrono::seconds request_timeout{5};

  SoftConnectionManager(std::shared_ptr<Device> device, const NetworkOptions& network);

  std::unique_ptr<Listener> listen(const SocketAddress& address, OnRequest on_request) override;
  std::unique_ptr<Route> find_route(const SocketAddress& address, OnRoute on_route) override;
  [[nodiscard]] int fd() const override { return epoll_.fd(); }
  void service() override;

 private:
  class SoftListener;
  class SoftRoute;

  /// A connection whose WorkRequest isn't whole yet.
  struct Pending {
    SoftListener* listener;
    Socket socket;
    SocketAddress address;
    TimePoint since;
    MpaParser parser{MpaFrame::Kind::request};
    bool watched = false;
    bool has_spoken = false;
  };
  using PendingList = std::list<Pending>;

  /// A callback that is due. It is dropped if its listener or route goes first.
  struct Notice {
    SoftListener* listener = nullptr;
    std::unique_ptr<ConnectRequest> connect_request{};
    SoftRoute* route = nullptr;
  };

  void accept_from(SoftListener& listener, TimePoint now);
  bool make_room(TimePoint now);
  void pause_accepting(TimePoint until);
  bool read_request(Pending& pending);
  void unwatch(Pending& pending);
  void drop(PendingList::iterator pending);
  void keep_time(TimePoint now);
  void deliver_notices();

  const std::shared_ptr<Device> device_;
  const NetworkOptions network_;
  Epoll epoll_;
  Wakeup wakeup_;
  Alarm alarm_;
  TimePoint alarm_at_ = never;
  TimePoint resume_at_ = never;  ///< Set while accepting is paused.
  std::vector<SoftListener*> listeners_;
  PendingList pending_;  ///< Oldest first.
  std::deque<Notice> notices_;
};

}  // namespace longarm::fabric::tcp
