#pragma once

#include <longarm/client.hpp>

#include "client/connect/backoff.hpp"
#include "client/connect/registry_lookup.hpp"
#include "client/task/scheduler.hpp"

namespace longarm::detail {

/// Lists the registry, again and again until the servers are as the options ask.
class ServicesTask final : public Task {
 public:
  ServicesTask(Scheduler& scheduler, Network& network, std::string_view prefix, const ServiceOptions& options);

  void look();

 private:
  void move_value(void* slot) override { put_value(slot, std::move(*query_.known)); }
  void on_listing(Result<std::vector<ServiceInfo>> listing);
  void on_end() override;
  [[nodiscard]] std::string goal() const;

  ServiceOptions options_;
  std::string location_;
  registry::Query query_;  // With the latest listing, unless that failed.
  Duration timeout_;
  std::string last_seen_ = "the registry did not answer, or has only just started";
  Backoff backoff_;
  loop::Timer deadline_;
  loop::Timer pause_;
  loop::Timer notice_;
  RegistryLookup lookup_;
};

}  // namespace longarm::detail
