#include "server/commons.hpp"

#include "base/random.hpp"
#include "base/settings.hpp"
#include "link/reports.hpp"
#include "registry/registry.hpp"

namespace longarm::detail {

Commons::Commons(ServerOptions given)
    : options(std::move(given)), id(random_id()), buffers(std::make_shared<BufferPool>(options.total_quota)) {
  const auto check_positive = [](std::string_view name, std::optional<unsigned> value) {
    if (value == 0U) fail(Errc::invalid_argument, "{} is 0, but it must be at least 1", name);
  };
  check_positive("threads", options.threads);
  check_positive("max_clients", options.max_clients);
  check_positive("read_depth", options.read_depth);
  check_limits(options.limits);
  if (!options.name.empty()) registry::check_service_name(options.name);
  if (options.listen.empty()) options.listen = {"127.0.0.1"};
  options.transport = effective_transport(options.transport);
  if (const std::string token = effective_token(std::exchange(options.token, {})); !token.empty()) {
    secret = std::make_unique<link::Secret>(token);
  }
}

void Counters::add_to(ServerCounters& sum) const {
  for (const auto counter : link::counter_fields) {
    sum.*counter += std::atomic_ref(totals_.*counter).load(std::memory_order_relaxed);
  }
}

}  // namespace longarm::detail
