#pragma once
// `serve` listens only once all is loaded, which can take minutes. These find out beforehand what would fail then.

#include <longarm/options.hpp>
#include <vector>

#include "base/descriptor.hpp"

namespace longarm::cli {

/// Binds the server's TCP ports without listening: clients are refused, and so is another server that wants them.
/// Throws `address_in_use`. Close the sockets just before the server starts.
std::vector<Descriptor> reserve_ports(const ServerOptions& options);

/// Starts and stops a server that has these options, but no regions, no name and free ports. Throws what that does.
void rehearse_start(ServerOptions options);

}  // namespace longarm::cli
