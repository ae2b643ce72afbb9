#pragma once

#include <map>
#include <thread>

#include "client/rails/extra_rail.hpp"
#include "client/rails/link_plan.hpp"

namespace longarm::detail {

/// The threads that run one client's extra connections: one for each interface of this host and each stream on it,
/// however many servers there are. Each has a client of its own, on the same context, and keeps near its card.
class RailThreads {
 public:
  explicit RailThreads(const Network& network) : context_(network.shared_context()), options_(network.options()) {}

  /// Adds the link as a rail, unless the queue is full or has it already. Throws `host_limit`.
  void add(const std::shared_ptr<StripeQueue>& queue, const PlannedLink& planned, unsigned stream, Transport transport,
           std::uint64_t server_id);

 private:
  class Thread {
   public:
    Thread(EngineRef engine, DevicePlace its_place);
    ~Thread();

    [[nodiscard]] Engine& engine() const { return engine_.get(); }
    void run(std::shared_ptr<ExtraRail> link, ExtraRail::Plan plan);

    const DevicePlace place;

   private:
    EngineRef engine_;
    std::list<std::shared_ptr<ExtraRail>> links_;  // These two are the thread's own.
    bool stopping_ = false;
    std::thread thread_;
  };

  std::shared_ptr<ContextCore> context_;
  ClientOptions options_;
  std::map<std::string, Thread> threads_;
};

}  // namespace longarm::detail
