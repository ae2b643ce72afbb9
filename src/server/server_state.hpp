#pragma once

#include "server/accept/client_table.hpp"
#include "server/accept/local_listener.hpp"
#include "server/calls/buffer_pool.hpp"
#include "server/calls/handlers.hpp"
#include "server/catalog.hpp"
#include "wire/handshake.hpp"

namespace longarm::detail {

/// What a server's threads share. Each part is constant or thread-safe.
struct ServerState {
  /// Checks the options, and fills in their defaults.
  explicit ServerState(ServerOptions given);

  [[nodiscard]] bool offers_local() const {
    return options.transport == Transport::automatic || options.transport == Transport::local;
  }

  ServerOptions options;  ///< Without the token.
  std::uint64_t id;
  std::unique_ptr<wire::Secret> secret;
  Catalog catalog;
  Tickets tickets;
  Handlers handlers;
  ClientTable clients;
  std::shared_ptr<BufferPool> buffers;
};

/// Totals that one thread adds to and any thread reads.
class Counters {
 public:
  void add(std::uint64_t ServerCounters::*counter, std::uint64_t amount = 1) {
    const std::atomic_ref total(totals_.*counter);
    total.store(total.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  void add_to(ServerCounters& sum) const;

 private:
  mutable ServerCounters totals_;
};

}  // namespace longarm::detail
