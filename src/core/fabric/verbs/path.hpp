#pragma once
// The path of an InfiniBand or RoCE connection: its traffic class, service level, ACK timeout and MTU.
// The connecting side chooses it, and the accepting side takes it from the request, for both directions.

#include <longarm/options.hpp>
#include <map>
#include <mutex>

#include "base/socket_address.hpp"
#include "fabric/verbs/handles.hpp"

namespace longarm::fabric::verbs {

constexpr unsigned mtu_bytes(unsigned code) { return 128U << code; }

/// Sets the traffic class and the ACK timeout. Call it before the id listens, resolves its route or accepts.
void apply_network_options(const CmId& id, const NetworkOptions& network);

/// The connection manager has no option for a service level or an MTU, but takes a whole path in place of a route.
/// Returns the resolved path of `id` with those two changed, or nothing if it will do as it is.
std::optional<ibv_path_data> adjusted_path(const CmId& id, const NetworkOptions& network, ibv_mtu most_mtu);

/// Warns of a request whose path isn't what the options of the accepting side ask for.
void check_requested_path(const CmId& id, const NetworkOptions& network);

/// RoCE takes the MTU from the connecting side's interface, and larger packets than the other side's are lost.
/// So an accepting side with a lower MTU names it at the end of its private data, where older peers don't look.
void append_lower_mtu(const CmId& id, std::vector<std::byte>& accept_data);
std::optional<ibv_mtu> lower_mtu_in(ConstBytes accept_data);

/// The peers that have named a lower MTU than ours. Thread-safe.
class PeerMtus {
 public:
  void set(const SocketAddress& peer, ibv_mtu mtu);
  [[nodiscard]] ibv_mtu most_for(const SocketAddress& peer) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string, ibv_mtu> by_host_;
};

}  // namespace longarm::fabric::verbs
