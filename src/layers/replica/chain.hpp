#pragma once

#include <set>

#include <longarm/service.hpp>
#include "replica/relay.hpp"

namespace longarm::replica {

/// Chooses where a copier reads from.
///
/// Its parent is the copier that joined just before it, so each link carries the bytes once in each direction;
/// the first has no parent, and reads from the replicas. Its elders are all who joined before it, and it passes over
/// one that has died or fallen silent.
/// A slow one can't be told from a slow source, so now and then it tries reading from further up, and stays
/// there if that is much faster. Copiers only ever read from their elders, so they can't wait on each other.
class CopyChain {
 public:
  /// `own_id` is that of the copier's relay, or 0 if it has none.
  CopyChain(const Client& client, const std::string& service, std::uint64_t own_id, const std::vector<CopyPart>& parts);

  /// Where to read from now; null for the replicas. Call it often, also in the middle of a read.
  std::shared_ptr<RelayLink> choose(std::uint64_t copied);
  /// Says that no piece is in flight from the previous choice, so that the new one's rate is measured from here.
  void switched(std::uint64_t copied) { stint_start_ = {.copied = copied}; }

 private:
  /// How much had been copied at some time.
  struct Mark {
    TimePoint time = Clock::now();
    std::uint64_t copied = 0;
    [[nodiscard]] double rate_until(const Mark& later) const;
  };

  /// Those who joined earlier and weren't passed over, the latest first.
  [[nodiscard]] std::vector<ServiceInfo> elders() const;
  [[nodiscard]] std::shared_ptr<RelayLink> link_to(const ServiceInfo& elder, Duration patience) const;
  void review(std::uint64_t copied);
  /// Takes in the list that was last asked for, if it has come. A registry that is down changes nothing.
  void take_list();
  void list_now();
  void follow_nearest_elder(std::uint64_t copied);
  void begin_trial(const Mark& now);
  void end_trial(const Mark& now);

  Client client_;
  Service service_;
  std::vector<ServiceInfo> copiers_;
  std::optional<Operation<std::vector<ServiceInfo>>> listing_;
  std::uint64_t own_id_;
  const std::vector<CopyPart>& parts_;
  std::set<std::uint64_t> passed_over_;
  std::shared_ptr<RelayLink> parent_;

  // A stint is the time between two reviews of the choice.
  Duration stint_length_{125};
  bool reviewed_ = false;
  Mark stint_start_;
  TimePoint last_progress_ = Clock::now();

  struct Trial {
    std::shared_ptr<RelayLink> link;     // Null for the replicas.
    std::vector<std::uint64_t> between;  // The elders to pass over if it wins, the parent among them.
    double rate_to_beat = 0;
    Duration length{};
  };
  std::optional<Trial> trial_;
  Mark last_trial_;
  Duration trial_interval_ = 2s;
  std::size_t trials_ = 0;
};

}  // namespace longarm::replica
