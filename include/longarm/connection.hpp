#pragma once

#include <longarm/call.hpp>
#include <longarm/folder.hpp>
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
  [[nodiscard]] Client client() const;
  /// The transport, the reason for any fallback, and the negotiated limits.
  [[nodiscard]] ConnectionInfo info() const;

  /// Fails with `not_found`, naming regions that exist, unless `options.wait` or `options.after` is set.
  [[nodiscard]] RemoteRegion open(std::string_view name, OpenOptions options = {}) const;
  Operation<RemoteRegion> async_open(std::string_view name, OpenOptions options = {}) const;

  /// The same for all the regions under `name/`. A final slash is optional, and an empty name is the whole server.
  [[nodiscard]] Folder open_folder(std::string_view name, OpenOptions options = {}) const;
  Operation<Folder> async_open_folder(std::string_view name, OpenOptions options = {}) const;

  /// Runs a handler on the server. A call is never sent twice; see `Error::may_have_run`.
  Reply call(std::string_view method, ConstBytes args = {}, CallOptions options = {}) const;
  Operation<Reply> async_call(std::string_view method, ConstBytes args = {}, CallOptions options = {}) const;

  /// The server's regions, sorted by name.
  [[nodiscard]] std::vector<RegionInfo> list(WaitOptions options = {}) const;
  Operation<std::vector<RegionInfo>> async_list(WaitOptions options = {}) const;

  /// What `Server::status` gives on the server.
  [[nodiscard]] ServerStatus server_status(WaitOptions options = {}) const;
  Operation<ServerStatus> async_server_status(WaitOptions options = {}) const;

  /// Disconnects now, whatever copies remain, and closes its regions and folders. When it returns, their operations
  /// have ended with `cancelled`; later ones fail with `closed`.
  void close() const;

 private:
  friend struct detail::Internal;
  explicit Connection(detail::Handle<detail::Peer> peer) : handle_(std::move(peer)) {}

  detail::Handle<detail::Peer> handle_;
};

}  // namespace longarm
