#pragma once

#include <future>
#include <longarm/service.hpp>

#include "base/thread_pool.hpp"
#include "base/ticker.hpp"
#include "store/handover.hpp"

namespace longarm::store {

/// Keeps a named server's shard in step with the registry's list, on a thread of its own.
class Follower {
 public:
  Follower(const Server& server, std::shared_ptr<Shard> shard);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;
  ~Follower();

  /// Stops following, and hands the keys over to the other servers, until `limit` at most.
  void leave(TimePoint limit);

 private:
  void stop_following();
  /// Lists the servers, and acts on that. Returns false if the registry hasn't answered before `gives_up`.
  bool take_list(const std::function<bool()>& gives_up, TimePoint limit);
  void keep_client_current();
  /// One round. Returns the pause before the next.
  Duration follow_registry();
  void publish_label();
  [[nodiscard]] bool has_keys() const { return shard_->status().keys > 0; }

  /// For a store that isn't immutable. With no `members`, it leaves.
  void adopt(std::optional<Members> members, TimePoint limit = never);
  /// For one that is.
  void rebalance(Members members, TimePoint limit = never);
  /// Runs it in the background, or until a `limit`.
  void run(std::shared_ptr<Handover> handover, Epoch epoch, TimePoint limit);
  void end_handover();

  static constexpr Duration shortest_pause = 2ms;

  const std::shared_ptr<Shard> shard_;
  const RegistryEntry entry_;
  const std::uint64_t own_id_;
  const std::string service_name_;

  std::atomic<bool> stopping_ = false;

  // For the ticker, and then for `leave`.
  std::optional<Service> service_;
  Operation<std::vector<ServiceInfo>> listing_;
  Operation<std::vector<ServiceInfo>> change_;
  TimePoint no_listing_before_;
  Label label_;
  Duration pause_ = shortest_pause;
  std::vector<ServiceInfo> servers_;
  Members members_;  // Of an immutable store, as of the latest handover.
  std::shared_ptr<Handover> handover_;
  std::future<bool> moved_;  // Whether that has been complete.
  bool was_complete_ = true;
  ThreadPool mover_{"longarm-move", 1, ThreadPool::Ending::finish};

  std::optional<Ticker> ticker_;
};

}  // namespace longarm::store
