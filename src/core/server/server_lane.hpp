#pragma once

#include "queues/channel.hpp"
#include "server/accept/budget.hpp"
#include "server/rights/policy.hpp"

namespace longarm::detail {

/// A thread's lane for one token on one device, with the credits that its clients may ask for beyond their first two.
///
/// Credits up to `wire::default_credits` and those beyond come from separate pools, so that a few clients with deep
/// queues leave the ordinary ones theirs.
class ServerLane {
 public:
  ServerLane(loop::EventLoop& loop, const Realm& realm, const Budget& budget)
      : ServerLane(loop, realm, budget, budget.lane_size(realm.domain->capabilities())) {}

  [[nodiscard]] const std::string& token() const { return token_; }
  link::Lane& lane() { return lane_; }
  /// With no shared receive queue, every queue pair would have to be made that deep.
  [[nodiscard]] std::uint32_t most_credits() const {
    return lane_.shares_receives() ? wire::max_credits : wire::default_credits;
  }

  /// Gives the channel up to `wanted` more, and returns how many.
  std::uint32_t grant(link::Channel& channel, std::uint32_t wanted) {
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
  void take_back(const link::Channel& channel) {
    const std::uint32_t shallow = std::min(channel.receives(), wire::default_credits);
    ordinary_ += shallow - wire::initial_credits;
    deep_ += channel.receives() - shallow;
  }

 private:
  ServerLane(loop::EventLoop& loop, const Realm& realm, const Budget& budget, const link::LaneSize& size)
      : token_(realm.token), lane_(loop, realm.domain, size) {
    const std::uint32_t pooled = size.receives - budget.clients_per_thread() * wire::initial_credits;
    ordinary_ = std::min(pooled, budget.ordinary_credits());
    deep_ = pooled - ordinary_;
  }

  std::string token_;
  link::Lane lane_;
  std::uint32_t ordinary_ = 0;
  std::uint32_t deep_ = 0;
};

}  // namespace longarm::detail
