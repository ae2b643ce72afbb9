#pragma once
// Transfers by the `local` transport, which are copies to and from a mapping.

#include "client/connect/peer.hpp"
#include "client/task/helper_step.hpp"
#include "client/transfer/extent_cursor.hpp"

namespace longarm::detail {

/// Copies checked extents on the calling thread. It takes no lock.
template <fabric::Opcode opcode, class Extents>
inline void copy_locally(const OpenRegion& region, const Extents& extents) {
  region.check_mapping();
  for (const auto& [offset, bytes] : extents) {
    if (bytes.empty()) continue;
    if constexpr (opcode == fabric::Opcode::write) {
      region.local->write(offset, bytes);
    } else {
      region.local->read(offset, bytes);
    }
  }
  region.check_mapping();
}

/// An asynchronous copy that is too long for the calling thread, and runs on a helper. A long one takes several cores.
class LocalCopy final : public Task {
 public:
  /// The most work that an asynchronous call does before it returns, and that is done between looks at a cancellation.
  static constexpr std::uint64_t slice = 1_MiB;
  /// What one more extent costs, in bytes copied.
  static constexpr std::uint64_t cost_of_extent = 128;

  LocalCopy(std::shared_ptr<OpenRegion> region, fabric::Opcode opcode)
      : Task(region->peer->scheduler()), region_(std::move(region)), opcode_(opcode) {}

  /// Keeps pinned memory, and so its owner, until the copy has ended.
  void hold(ConstBytes bytes) { leases_.hold(region_->peer->memory().pins, bytes); }
  /// Once it has its extents, which have been checked.
  Task& start();

  static void copy_all(ThreadPool& pool, const LocalMapping& mapping, fabric::Opcode opcode, ExtentCursor& cursor,
                       const std::atomic<bool>& stopping);

  ExtentCursor extents;

 private:
  void stop(const Error& why, Duration grace) override;
  void on_end() override { leases_.release(); }

  std::shared_ptr<OpenRegion> region_;
  fabric::Opcode opcode_;
  HelperStep step_;
  LeaseList leases_;
};

}  // namespace longarm::detail
