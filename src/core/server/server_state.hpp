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

  /// The one that new clients are judged by.
  [[nodiscard]] std::shared_ptr<const Policy> policy() const {
    const std::lock_guard lock(policy_mutex_);
    return policy_;
  }
  void set_policy(std::shared_ptr<const Policy> policy) {
    const std::lock_guard lock(policy_mutex_);
    policy_.swap(policy);
  }

  ServerOptions options;
  std::string registry;  ///< That of the options, or else of the environment.
  std::uint64_t id;
  std::shared_ptr<Reclaimer> reclaimer = std::make_shared<Reclaimer>();
  Catalog catalog{reclaimer};
  Tickets tickets;
  Handlers handlers;
  ClientTable clients;
  std::shared_ptr<BufferPool> buffers;

 private:
  mutable std::mutex policy_mutex_;
  std::shared_ptr<const Policy> policy_;
};

}  // namespace longarm::detail
