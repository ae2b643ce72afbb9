#pragma once
// How the ranks of a trainer come to share a run when the program gives none.
//
// Rank 0 makes it up, and admits each other rank once. So a rank that has restarted can't join the run that it was in,
// and ranks of different starts never have the same run.

#include <atomic>
#include <longarm/server.hpp>
#include <mutex>

#include "weights/rank_file.hpp"

namespace longarm::weights {

/// Rank 0's side. Thread-safe.
class RunHost {
 public:
  RunHost(Stamp stamp, unsigned world_size) : stamp_(std::move(stamp)), members_(world_size) {}

  /// Answers on `server` until it is closed, or another host takes the name.
  static std::shared_ptr<RunHost> start(Server& server, std::string_view name, const Stamp& stamp, unsigned world_size);
  void close() { closed_ = true; }

 private:
  void answer(Call call);

  const Stamp stamp_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::vector<std::uint64_t> members_;  // By rank: the ID of the publisher that was admitted, or 0.
};

/// Finds the rank 0 that started last, on `server` or another of its name, and returns its run. `member` is an ID of
/// the caller's. Throws `timed_out`.
std::string join_run(const Server& server, std::string_view name, Rank rank, std::uint64_t member, Duration timeout,
                     const std::function<void()>& while_waiting);

}  // namespace longarm::weights
