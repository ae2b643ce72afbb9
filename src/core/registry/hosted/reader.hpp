#pragma once

#include <longarm/client.hpp>
#include <map>
#include <memory>

#include "registry/registry.hpp"

namespace longarm::registry::hosted {

/// Lists a hosted registry, on a client of its own. Its owner runs that client, and drops its operations before it.
///
/// Each prefix has its own connection to each host, since a call that waits for a change may take a connection's only
/// credit.
class Reader {
 public:
  Reader(std::vector<std::string> hosts, const ClientOptions& options);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  [[nodiscard]] const Client& client() const { return client_; }

  /// It waits for hosts that have only just started, and for the servers to differ from `query.known`.
  Operation<std::vector<ServiceInfo>> list(Query query);

 private:
  class View;

  Operation<void> drop_idle_views();

  std::vector<std::string> hosts_;
  Client client_;
  std::map<std::pair<std::string, bool>, std::shared_ptr<View>> views_;  // By prefix and certainty.
  Operation<void> sweeping_;
};

}  // namespace longarm::registry::hosted
