#pragma once

#include "server/accept/client_table.hpp"
#include "server/accept/local_listener.hpp"
#include "server/calls/buffer_pool.hpp"
#include "server/calls/handlers.hpp"
#include "server/names/catalog.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

/// What a server's threads share. Each part is constant or thread-safe.
struct ServerState {
  /// Checks the options, and fills in their defaults.
  explicit ServerState(ServerOptions given);

  [[nodiscard]] bool offers_local() const {
    return options.transport == Transport::automatic || options.transport == Transport::local;
  }

  ServerOptions options;
  std::uint64_t id;
  std::unique_ptr<wire::Secret> secret;
  std::shared_ptr<Reclaimer> reclaimer = std::make_shared<Reclaimer>();
  Catalog catalog{reclaimer};
  Tickets tickets;
  Handlers handlers;
  ClientTable clients;
  std::shared_ptr<BufferPool> buffers;
};

}  // namespace longarm::detail
