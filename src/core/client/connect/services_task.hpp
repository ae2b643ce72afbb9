#pragma once

#include <longarm/client.hpp>

#include "client/connect/backoff.hpp"
#include "client/connect/network.hpp"
#include "client/task/background_job.hpp"
#include "client/task/scheduler.hpp"

namespace longarm::detail {

/// Lists the registry, again and again until enough servers are there.
class ServicesTask final : public Task {
 public:
  ServicesTask(Scheduler& scheduler, Network& network, std::string_view prefix, const ServiceOptions& options);

  void look();

 private:
  void move_value(void* slot) override { put_value(slot, std::move(found_)); }
  void on_listing(Result<std::vector<ServiceInfo>> listing);
  void on_end() override;
  [[nodiscard]] std::string goal() const;

  ThreadPool& helpers_;
  std::shared_ptr<registry::Registry> registry_;
  std::string prefix_;
  std::size_t wanted_;
  bool certain_;
  Duration timeout_;
  TimePoint started_ = Clock::now();
  bool said_so_ = false;
  std::string last_seen_ = "the registry did not answer";
  Backoff backoff_;
  loop::Timer deadline_;
  loop::Timer pause_;
  BackgroundJob<std::vector<ServiceInfo>> job_;
  std::vector<ServiceInfo> found_;
};

}  // namespace longarm::detail
