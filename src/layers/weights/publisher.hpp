#pragma once

#include <deque>

#include <longarm/server.hpp>
#include "weights/run_agreement.hpp"
#include "weights/snapshot.hpp"
#include "weights/version_hold.hpp"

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

  /// Unless a reader holds it, it returns when no reader can touch its memory, which becomes the spare.
  void drop_oldest();
  void revoke(const Kept& kept);
  /// Serves the patch from the newest kept version to this one, and drops the oldest patches.
  void add_patch(std::uint64_t version, const Region& file);
  void drop_oldest_patch();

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
  const std::string dtype_;
  const bool makes_patches_;
  const std::shared_ptr<VersionHold> hold_;

  std::mutex mutex_;
  Stamp stamp_;  // Of the latest version. Its run is empty until this rank has joined one.
  std::shared_ptr<RunHost> host_;
  std::deque<Kept> kept_;  // The oldest first.
  std::vector<Entry> newest_entries_;
  std::optional<Kept> held_;
  std::optional<SnapshotMemory> spare_;
  PatchWriter patch_writer_;
  std::deque<Region> patches_;  // The oldest first.
  std::uint64_t patch_bytes_ = 0;
  bool closed_ = false;
};

}  // namespace longarm::weights
