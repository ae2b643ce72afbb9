#pragma once

#include <deque>

#include "fabric/verbs/queue_member.hpp"

namespace longarm::fabric::verbs {

/// Limits the handshakes under way to each listener. If thousands ran at once, each would take so long that all
/// timed out.
class ConnectThrottle {
 public:
  /// The connects to one listener, each of which holds it.
  struct Backlog {
    unsigned under_way = 0;
    std::deque<Ticket> waiting;
  };

  explicit ConnectThrottle(const MemberTable& members) : members_(members) {}

  std::shared_ptr<Backlog> backlog_for(const SocketAddress& peer) {
    const std::string name = peer.to_string();
    if (auto backlog = backlogs_[name].lock()) return backlog;
    std::erase_if(backlogs_, [](const auto& entry) { return entry.second.expired(); });
    auto backlog = std::make_shared<Backlog>();
    backlogs_[name] = backlog;
    return backlog;
  }

  /// Starts as many of the waiting handshakes as there is room for.
  void advance(Backlog& backlog) const {
    constexpr unsigned most_under_way = 32;
    while (backlog.under_way < most_under_way && !backlog.waiting.empty()) {
      QueueMember* member = members_.find(backlog.waiting.front());
      backlog.waiting.pop_front();
      if (member != nullptr) member->start_handshake();
    }
  }

  void advance_all() const {
    for (const auto& [name, known] : backlogs_) {
      if (const auto backlog = known.lock()) advance(*backlog);
    }
  }

 private:
  const MemberTable& members_;
  std::unordered_map<std::string, std::weak_ptr<Backlog>> backlogs_;
};

}  // namespace longarm::fabric::verbs
