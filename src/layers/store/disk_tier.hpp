#pragma once

#include "base/thread_pool.hpp"
#include "store/shard.hpp"

namespace longarm::store {

/// Writes each of a shard's values to its disk soon after the put, so that an eviction waits for nothing, and brings
/// values back. A disk that hangs holds up only these threads, which own all that they use. Thread-safe.
class DiskTier {
 public:
  explicit DiskTier(std::shared_ptr<Shard> shard);
  DiskTier(const DiskTier&) = delete;
  DiskTier& operator=(const DiskTier&) = delete;
  ~DiskTier() { close(Clock::now()); }

  void find(Call call);
  void load(Call call);
  /// Answers the loads that their clients can't wait for, with a miss. Returns the pause before the next call.
  Duration give_up_late_loads();
  /// Waits, until `limit` at most, for the disk to have every value. Then another server may have the directory.
  void close(TimePoint limit);

 private:
  struct State;
  std::shared_ptr<State> state_;
  ThreadPool threads_{"longarm-disk", 17};
};

}  // namespace longarm::store
