#pragma once

#include <deque>

#include <longarm/server.hpp>
#include "weights/run_agreement.hpp"
#include "weights/snapshot.hpp"

namespace longarm::weights {

/// What stands behind `WeightsPublisher`. It serves the newest version as `NAME/`, and each kept one as `NAME@N/`.
class Publisher {
 public:
  Publisher(Server& server, std::string_view name, const PublisherOptions& options);

  std::uint64_t publish(std::span<const ConstTensor> tensors, const PublishOptions& options);
  void close();

 private:
  struct Kept {
    std::uint64_t version = 0;
    SnapshotMemory memory;
  };

  /// Returns when no reader can touch its memory, which becomes the spare.
  void drop_oldest();

  /// Cuts readers off from what earlier publishers have left in the place of this rank.
  void revoke_leftovers();

  Server& server_;
  const std::string name_;
  const Rank rank_;
  const unsigned keep_;
  const Duration join_timeout_;
  const std::function<void()> while_waiting_;
  const std::uint64_t id_;
  const std::vector<std::string> may_differ_;

  std::mutex mutex_;
  Stamp stamp_;  // Of the latest version. Its run is empty until this rank has joined one.
  std::shared_ptr<RunHost> host_;
  std::deque<Kept> kept_;  // The oldest first.
  std::optional<SnapshotMemory> spare_;
  bool closed_ = false;
};

}  // namespace longarm::weights
