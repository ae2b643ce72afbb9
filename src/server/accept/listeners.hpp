#pragma once
// Where a server listens, and through which devices.

#include "link/manager_watch.hpp"
#include "memory/domain.hpp"

namespace longarm::detail {

/// It belongs to its loop's thread; the methods that are const are thread-safe.
class Listeners {
 public:
  struct Events {
    std::function<void(std::unique_ptr<fabric::ConnectRequest>, memory::Domain&)> on_request;
    std::function<void(const memory::Domain&)> on_removed;
  };

  /// Resolves the addresses and listens on all of them, or throws.
  Listeners(loop::EventLoop& loop, const ServerOptions& options, bool has_token, Events events);

  [[nodiscard]] std::vector<std::shared_ptr<memory::Domain>> domains() const;
  [[nodiscard]] bool has_rdma_at(const SocketAddress& address) const;
  /// As asked for, with port 0 resolved.
  [[nodiscard]] std::vector<std::string> addresses() const;
  /// What other hosts should dial: for a wildcard, this host's own addresses.
  [[nodiscard]] std::vector<std::string> advertised() const;
  void describe(ServerStatus& status) const;

 private:
  struct Entry {
    std::shared_ptr<memory::Domain> domain;
    std::unique_ptr<fabric::Listener> listener;
  };

  void open_all(const std::vector<SocketAddress>& addresses);
  void open_at(const SocketAddress& address);
  std::vector<SocketAddress> open_rdma(const SocketAddress& address);
  const Entry& listen(Transport transport, const SocketAddress& address);
  void on_device(const fabric::Device& device, fabric::DeviceEvent event);
  [[nodiscard]] std::shared_ptr<memory::Domain> domain_of(const fabric::Device& device) const;

  Transport transport_;
  Limits limits_;
  Events events_;
  std::shared_ptr<HelperThreads> helpers_ = std::make_shared<HelperThreads>();
  std::optional<link::ManagerWatch> rdma_;
  std::optional<link::ManagerWatch> tcp_;
  std::vector<SocketAddress> bound_;
  mutable std::mutex mutex_;  // Guards `entries_` against other threads' reading.
  std::vector<Entry> entries_;
};

}  // namespace longarm::detail
