#pragma once

#include "queues/channel.hpp"
#include "server/accept/budget.hpp"
#include "server/rights/policy.hpp"

namespace longarm::detail {

/// A thread's shared queues for one token on one device, with the credits that its clients may ask for beyond their
/// first two.
///
/// Credits up to `wire::default_credits` and those beyond come from separate pools, so that a few clients with deep
/// queues leave the ordinary ones theirs.
class ServerQueues {
 public:
  ServerQueues(loop::EventLoop& loop, const TenantDomain& tenant_domain, const Budget& budget)
      : ServerQueues(loop, tenant_domain, budget, budget.queue_sizes(tenant_domain.domain->capabilities())) {}

  [[nodiscard]] const std::string& token() const { return token_; }
  queues::SharedQueues& shared_queues() { return shared_queues_; }
  /// With no shared receive queue, every queue pair would have to be made that deep.
  [[nodiscard]] std::uint32_t most_credits() const {
    return shared_queues_.shares_receives() ? wire::max_credits : wire::default_credits;
  }

  /// Gives the channel up to `wanted` more, and returns how many.
  std::uint32_t grant(queues::Channel& channel, std::uint32_t wanted) {
    const std::uint32_t before = channel.receives();
    wanted = std::min(wanted, channel.most_receives() - before);
    const std::uint32_t ordinary_room = wire::default_credits - std::min(before, wire::default_credits);
    // Each request gets at most half of what is left, so that the first few can't take it all.
    const std::uint32_t ordinary = std::min({wanted, ordinary_room, (ordinary_ + 1) / 2});
    const std::uint32_t deep = ordinary < ordinary_room ? 0 : std::min(wanted - ordinary, (deep_ + 1) / 2);
    if (!channel.promise_receives(ordinary + deep)) return 0;
    ordinary_ -= ordinary;
    deep_ -= deep;
    return ordinary + deep;
  }
  /// Takes back what was granted to a channel that is going.
  void take_back(const queues::Channel& channel) {
    const std::uint32_t shallow = std::min(channel.receives(), wire::default_credits);
    ordinary_ += shallow - wire::initial_credits;
    deep_ += channel.receives() - shallow;
  }

 private:
  ServerQueues(loop::EventLoop& loop, const TenantDomain& tenant_domain, const Budget& budget,
               const queues::QueueSizes& size)
      : token_(tenant_domain.token), shared_queues_(loop, tenant_domain.domain, size) {
    const std::uint32_t pooled = size.receives - budget.clients_per_thread() * wire::initial_credits;
    ordinary_ = std::min(pooled, budget.ordinary_credits());
    deep_ = pooled - ordinary_;
  }

  std::string token_;
  queues::SharedQueues shared_queues_;
  std::uint32_t ordinary_ = 0;
  std::uint32_t deep_ = 0;
};

}  // namespace longarm::detail
