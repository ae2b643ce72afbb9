#include "server/server_state.hpp"

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"
#include "queues/manager_watch.hpp"
#include "registry/registry.hpp"

namespace longarm::detail {

ServerState::ServerState(ServerOptions given)
    : options(std::move(given)),
      registry(registry::effective_location(options.registry)),
      id(random_id()),
      buffers(std::make_shared<BufferPool>(options.total_quota, reclaimer)) {
  check_at_least("threads", options.threads, 1);
  check_at_least("max_clients", options.max_clients, 1);
  check_at_least("read_depth", options.read_depth, 1);
  check_at_least("blocking_threads", options.blocking_threads, 1);
  check_limits(options.limits);
  queues::check_network_options(options.network);
  if (!options.name.empty()) registry::check_service_name(options.name);
  if (options.listen.empty()) options.listen = {"127.0.0.1"};
  options.transport = effective_transport(options.transport);
  if (options.host_registry && options.transport == Transport::rdma)
    fail(Errc::invalid_argument, "a registry is reached by tcp, so its host can't have transport rdma; choose auto");
  options.token = effective_token(options.token);
  options.encrypt = effective_encrypt(options.encrypt);
  policy_ = std::make_shared<const Policy>(options.token, options.tokens);
  check_encrypt(*options.encrypt, *options.transport, policy_->needs_token());
}

}  // namespace longarm::detail
