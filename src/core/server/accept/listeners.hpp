#pragma once
// Where a server listens, and through which devices. It follows the host as devices and addresses come and go.

#include <set>

#include "memory/domain.hpp"
#include "queues/manager_watch.hpp"

namespace longarm::detail {

/// It belongs to its loop's thread; the methods that are const are thread-safe.
class Listeners {
 public:
  struct Events {
    std::function<void(std::unique_ptr<fabric::ConnectRequest>, memory::Domain&)> on_request;
    std::function<void(const memory::Domain&)> on_removed;
    /// A device has come, or come back, since the constructor. It is among `domains`, and has had no request.
    /// If this throws Error, `on_removed` follows, and the device is tried again later.
    std::function<void(const std::shared_ptr<memory::Domain>&)> on_added{};
    fabric::FindKey find_key{};
  };

  /// Resolves the addresses and listens on all of them, or throws.
  Listeners(loop::EventLoop& loop, const ServerOptions& options, bool has_token, Events events);

  [[nodiscard]] std::vector<std::shared_ptr<memory::Domain>> domains() const;
  [[nodiscard]] bool has_rdma_at(const SocketAddress& address) const;
  [[nodiscard]] bool is_beyond_loopback() const { return beyond_loopback_; }
  /// As asked for, with port 0 resolved.
  [[nodiscard]] std::vector<std::string> addresses() const;
  /// What other hosts should dial: for a wildcard, this host's own addresses.
  [[nodiscard]] std::vector<std::string> advertised() const;
  /// A device that was removed stays among the devices, as down, until it or its addresses are served again.
  void describe(ServerStatus& status) const;

 private:
  struct Entry {
    std::shared_ptr<memory::Domain> domain;
    std::unique_ptr<fabric::Listener> listener;
  };
  struct LostDevice {
    std::string name;
    std::vector<SocketAddress> addresses;
  };

  // listeners.cpp
  void open_rdma_fabric();
  void open_all(const std::vector<SocketAddress>& addresses);
  void open_rdma(const SocketAddress& address);
  void open_tcp(const SocketAddress& address);
  void listen(Transport transport, const SocketAddress& address);
  void drop_entries(const std::function<bool(const Entry&)>& unwanted);
  void drop_domain(const std::shared_ptr<memory::Domain>& domain);
  [[nodiscard]] std::shared_ptr<memory::Domain> domain_of(const fabric::Device& device) const;
  [[nodiscard]] const Entry* find(Transport transport, const SocketAddress& address) const;
  /// The host's addresses that a wildcard stands for, or else the address itself.
  static std::vector<SocketAddress> spell_out(const SocketAddress& address);
  /// Whether `address` is `bound`, or one that the wildcard `bound` may stand for.
  static bool covers(const SocketAddress& bound, const SocketAddress& address);

  // listeners_upkeep.cpp
  void on_device(const fabric::Device& device, fabric::DeviceEvent event);
  void check_host();
  void repair();
  void add_rdma(const SocketAddress& address);
  void drop_vanished(const SocketAddress& wildcard);

  loop::EventLoop& loop_;
  Transport transport_;
  Limits limits_;
  NetworkOptions network_;
  Events events_;
  std::shared_ptr<ThreadPool> helpers_ = std::make_shared<ThreadPool>();
  std::optional<queues::ManagerWatch> rdma_;
  std::optional<queues::ManagerWatch> tcp_;
  std::vector<SocketAddress> bound_;  ///< Fixed once constructed.
  bool started_ = false;
  bool beyond_loopback_ = false;

  loop::Timer check_;
  std::string host_seen_;            ///< The host's addresses and devices at the last check.
  unsigned quiet_checks_ = 0;        ///< Since those changed, or a listener was lost.
  std::set<std::string> displaced_;  ///< Since then too: the addresses at which TCP has made way for a device.
  std::set<std::string> warned_;     ///< And those whose failure has been logged.

  mutable std::mutex mutex_;  // Guards the rest against other threads' reading.
  std::vector<std::shared_ptr<memory::Domain>> domains_;
  std::vector<Entry> entries_;
  std::vector<LostDevice> lost_;
};

}  // namespace longarm::detail
