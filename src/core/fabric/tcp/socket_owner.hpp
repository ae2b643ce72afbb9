#pragma once

#include <sys/types.h>

#include <optional>

#include "base/socket_address.hpp"

namespace longarm::fabric::tcp {

/// The user who owns the established TCP socket of this host that leads from `from` to `to`.
/// Nothing if there is no such socket, or if its user has no ID in this process's user namespace.
std::optional<uid_t> owner_of_socket(const SocketAddress& from, const SocketAddress& to);

}  // namespace longarm::fabric::tcp
