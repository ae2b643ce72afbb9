#pragma once

#include <longarm/call.hpp>
#include <longarm/operation.hpp>
#include <longarm/remote_region.hpp>
#include <longarm/status.hpp>

namespace longarm {

namespace detail {
class Peer;
}

/// A connection to one server. Copies share it. When it breaks, its operations fail and the next use reconnects.
class LONGARM_API Connection {
 public:
  Connection(const Connection&) = default;
  Connection(Connection&&) noexcept = default;
  Connection& operator=(Connection other) noexcept {  // Assigning member by member would drop the old engine first.
    engine_.swap(other.engine_);
    peer_.swap(other.peer_);
    return *this;
  }

  /// The transport, the reason for any fallback, and the negotiated limits.
  [[nodiscard]] ConnectionInfo info() const;

  /// Fails with `not_found`, naming regions that exist, unless `options.wait` is set.
  [[nodiscard]] RemoteRegion open(std::string_view name, OpenOptions options = {}) const;
  Operation<RemoteRegion> async_open(std::string_view name, OpenOptions options = {}) const;

  /// Runs a handler on the server. A call is never sent twice; see `Error::may_have_run`.
  Reply call(std::string_view method, ConstBytes args = {}, CallOptions options = {}) const;
  Operation<Reply> async_call(std::string_view method, ConstBytes args = {}, CallOptions options = {}) const;

  /// The server's regions, sorted by name.
  [[nodiscard]] std::vector<RegionInfo> list(WaitOptions options = {}) const;
  Operation<std::vector<RegionInfo>> async_list(WaitOptions options = {}) const;

  /// What `Server::status` gives on the server.
  [[nodiscard]] ServerStatus server_status(WaitOptions options = {}) const;
  Operation<ServerStatus> async_server_status(WaitOptions options = {}) const;

 private:
  friend struct detail::Internal;
  Connection(std::shared_ptr<detail::Engine> engine, std::shared_ptr<detail::Peer> peer)
      : engine_(std::move(engine)), peer_(std::move(peer)) {}

  std::shared_ptr<detail::Engine> engine_;  // First, so that it outlives the peer.
  std::shared_ptr<detail::Peer> peer_;
};

}  // namespace longarm
