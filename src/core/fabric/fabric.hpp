#pragma once
// Set-up: finding devices, listening and connecting.

#include <functional>
#include <longarm/error.hpp>
#include <longarm/options.hpp>
#include <longarm/status.hpp>
#include <memory>
#include <vector>

#include <sys/types.h>
#include <array>
#include "base/socket_address.hpp"
#include "base/thread_pool.hpp"
#include "fabric/queues.hpp"

namespace longarm::fabric {

// Private data that every fabric carries.
inline constexpr std::size_t max_connect_data = 56;
inline constexpr std::size_t max_accept_data = 196;
inline constexpr std::size_t max_reject_data = 148;

/// What both ends of an encrypted connection know beforehand.
struct PresharedKey {
  using Identity = std::array<std::byte, 32>;
  using Key = std::array<unsigned char, 32>;

  Identity identity{};  ///< Tells the accepting end which key it is. It travels in clear.
  Key key{};
};

/// It runs under a `ForkGuard`.
using FindKey = std::function<std::optional<PresharedKey::Key>(const PresharedKey::Identity&)>;

struct QueuePairConfig {
  CompletionQueue* completions = nullptr;
  SharedReceiveQueue* shared_receives = nullptr;  ///< Null for a receive queue of its own.
  std::uint32_t send_slots = 0;
  std::uint32_t receive_slots = 0;      ///< Without `shared_receives`.
  std::span<const Receive> receives{};  ///< Without `shared_receives`: posted before the peer can send.
  std::uint32_t initiator_depth = 0;    ///< READs that this end issues; a power of two.
  std::uint32_t responder_depth = 0;    ///< READs that this end serves; a power of two.
  void* owner = nullptr;
  const PresharedKey* encrypt_with = nullptr;  ///< Only for connecting, and only on `tcp`.
};

/// A peer that asks to connect. It has no queue pair yet, and may be handed to another thread.
/// Dropping it unanswered refuses it with no private data. It may outlive its listener and connection manager.
class ConnectRequest {
 public:
  virtual ~ConnectRequest() = default;
  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  [[nodiscard]] virtual const SocketAddress& peer_address() const = 0;
  [[nodiscard]] virtual const SocketAddress& local_address() const = 0;
  /// The user that the peer runs as, if it is on this host and the kernel can tell.
  [[nodiscard]] virtual std::optional<uid_t> peer_user() const { return std::nullopt; }
  /// Of the key that the connection is encrypted with. Empty if it isn't.
  [[nodiscard]] virtual ConstBytes key_identity() const { return {}; }
  /// It may be padded with zeros.
  [[nodiscard]] virtual ConstBytes data() const = 0;

  /// On the completion queue's thread. A peer that never completes the handshake gives `closed` in time.
  virtual std::unique_ptr<QueuePair> accept(const QueuePairConfig& config, ConstBytes data) = 0;
  virtual void reject(ConstBytes data) noexcept = 0;
};

/// Stops listening when destroyed.
class Listener {
 public:
  virtual ~Listener() = default;
  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  /// With port 0 resolved.
  [[nodiscard]] virtual const SocketAddress& address() const = 0;
  /// Its address has moved to another port, as when a bond fails over. Destroy it, and listen again.
  [[nodiscard]] virtual bool is_stale() const { return false; }
};

/// The way to one address, good for one connection attempt. Destroying it gives the search up.
class Route {
 public:
  virtual ~Route() = default;
  /// The rest is valid once the route is found.
  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  /// Never blocks. `established` or `closed` follows on the completion queue; the caller keeps the deadline.
  virtual std::unique_ptr<QueuePair> connect(const QueuePairConfig& config, ConstBytes data) = 0;
};

enum class DeviceEvent { port_down, port_up, removed };

/// One thread's set-up events. Callbacks run only inside `service`, and may create and destroy listeners and routes.
/// It outlives its listeners and routes.
class ConnectionManager {
 public:
  using OnRequest = std::function<void(std::unique_ptr<ConnectRequest>)>;
  /// Null if the route is found. Otherwise `no_device` (no device of this fabric leads there) or `unreachable`.
  using OnRoute = std::function<void(const Error*)>;
  /// Every connection manager hears of every device that it has handed out. After `removed`, the owner drops all that
  /// it has of the device, which lets the kernel finish removing it.
  using OnDevice = std::function<void(const std::shared_ptr<Device>&, DeviceEvent)>;

  virtual ~ConnectionManager() = default;

  /// Throws `no_device` if no device of this fabric is behind the address, and `address_in_use`.
  /// A fabric of autonomous devices is never given a wildcard.
  virtual std::unique_ptr<Listener> listen(const SocketAddress& address, OnRequest on_request) = 0;
  /// May throw what `on_route` would be given.
  virtual std::unique_ptr<Route> find_route(const SocketAddress& address, OnRoute on_route) = 0;

  /// Readable when `service` has work.
  [[nodiscard]] virtual int fd() const = 0;
  virtual void service() = 0;

  /// The address of this host that its routes start from. Unset, the kernel chooses.
  std::optional<SocketAddress> source;
  /// For peers that encrypt. Unset, they are turned away.
  FindKey find_key;
};

/// The devices of one kind, with protection domains that no other Fabric shares. Thread-safe.
/// It gives the same Device object for a device until that is removed, and outlives its connection managers.
class Fabric {
 public:
  virtual ~Fabric() = default;
  /// `network`, whose values are in range, applies to all that the manager listens for or connects to.
  virtual std::unique_ptr<ConnectionManager> create_manager(ConnectionManager::OnDevice on_device,
                                                            const NetworkOptions& network = {}) = 0;
};

/// iWARP in user space: one software device, named "tcp". A `::` listener takes IPv6 only.
std::shared_ptr<Fabric> open_tcp();

/// The host's RDMA devices. Throws `no_device`, with the cause and the remedy, if none can be used.
/// It has no device behind a loopback address. Steps that block run on `helpers`.
std::shared_ptr<Fabric> open_verbs(std::shared_ptr<ThreadPool> helpers);

/// What the `rdma` transport opens: `open_verbs`, unless a test has put another fabric in its place.
using FabricOpener = std::function<std::shared_ptr<Fabric>(std::shared_ptr<ThreadPool>)>;
inline FabricOpener& rdma_opener() {
  static FabricOpener opener = open_verbs;
  return opener;
}

}  // namespace longarm::fabric
