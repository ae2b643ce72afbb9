#pragma once

#include "client/connect/network.hpp"
#include "client/task/background_job.hpp"

namespace longarm::detail {

/// Asks a client's registry, of any kind, without blocking. Destroying it, or starting it again, drops the outcome.
class RegistryLookup {
 public:
  using Servers = std::vector<ServiceInfo>;
  /// Runs from the loop, and may destroy the look-up.
  using OnDone = std::function<void(Result<Servers>)>;

  RegistryLookup(Network& network, OnDone on_done)
      : network_(network),
        on_done_(std::move(on_done)),
        answered_(network.loop(), [this] { finish(hosted_.result()); }) {}

  /// Whether it waits for the servers to differ from `Query::known`, so that its user need not pause.
  [[nodiscard]] bool waits_for_changes() const { return !network_.registry(); }

  void start(const registry::Query& query) {
    cancel();
    if (const std::shared_ptr<registry::Registry>& registry = network_.registry()) {
      return job_.start(
          network_.context().helpers(), network_.loop(),
          [registry, query] { return query.matching(registry->list(query.prefix, query.certain)); },
          [this](Result<Servers> servers) { finish(std::move(servers)); });
    }
    hosted_ = network_.hosted_registry().list(query);
    hosted_.on_ready([this] { answered_.set(TimePoint()); });
  }

  void cancel() {
    job_.cancel();
    hosted_ = {};
    answered_.cancel();
  }

 private:
  void finish(Result<Servers> servers) const { OnDone{on_done_}(std::move(servers)); }

  Network& network_;
  OnDone on_done_;
  BackgroundJob<Servers> job_;
  loop::Timer answered_;
  Operation<Servers> hosted_;
};

}  // namespace longarm::detail
