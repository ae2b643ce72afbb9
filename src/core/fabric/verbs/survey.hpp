#pragma once
// What RDMA this host has, and why not.

#include "base/socket_address.hpp"
#include "fabric/device.hpp"
#include "fabric/verbs/handles.hpp"

namespace longarm::fabric::verbs {

/// Throws `no_device`, with the cause and the remedy, unless some device can be used.
/// It loads rdma-core, and opens no device.
void require_devices();

ibv_device_attr query_device(ibv_context* context);
ibv_port_attr query_port(ibv_context* context, unsigned port);

/// The limits of the domain's device as it states them, but for windows, which are tried.
Capabilities query_limits(ibv_pd& domain);

/// This host's address on the way to `peer`. Throws `unreachable`. It sends nothing.
SocketAddress source_address_for(const SocketAddress& peer);

/// Binds the id to an address of this host, and so to a device whose port is up.
/// Throws `no_device` with the cause, or `address_in_use`.
void bind_to_device(const CmId& id, const SocketAddress& local);

}  // namespace longarm::fabric::verbs
