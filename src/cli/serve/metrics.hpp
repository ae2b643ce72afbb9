#pragma once

#include <longarm/server.hpp>
#include <memory>
#include <thread>

#include "cli/serve/hosted_stores.hpp"
#include "files/saved_regions.hpp"

namespace httplib {
class Server;
}

namespace longarm::cli {

/// Answers HTTP: /metrics for Prometheus, and /ready with 200 while clients can connect on every device, else 503.
class MetricsEndpoint {
 public:
  /// All three must outlive it.
  MetricsEndpoint(std::string_view address, const Server& server, const HostedStores& stores,
                  const files::SavedRegions& saved);
  ~MetricsEndpoint();

  /// With port 0 resolved.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  std::unique_ptr<httplib::Server> http_;
  std::string address_;
  std::jthread thread_;
};

}  // namespace longarm::cli
