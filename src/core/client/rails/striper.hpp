#pragma once

#include "client/rails/rail_worker.hpp"

namespace longarm::detail {

class Striper;

/// A transfer that is shared out among links. Its extents have been checked.
class StripedTransfer final : public Task {
 public:
  StripedTransfer(Striper& striper, std::shared_ptr<OpenRegion> its_region, fabric::Opcode opcode,
                  const WaitOptions& options);

  // Give it either extents or runs, of which some aren't empty, and then start it.
  void add(std::uint64_t offset, ConstBytes bytes);
  void set_runs(StridedRuns runs);
  Task& start();

  const std::shared_ptr<OpenRegion> region;

 private:
  void hold(ConstBytes bytes);
  void stop(const Error& why, Duration grace) override;
  void on_end() override { leases_.release(); }

  Striper& striper_;
  std::shared_ptr<StripedJob> job_ = std::make_shared<StripedJob>();
  LeaseList leases_;
};

/// Finds a connection's other links, and carries the main connection's own stripes. No transfer waits for a link.
class Striper final : public RailWorker {
 public:
  /// For a peer that is connected.
  static bool may_find_links(const Peer& peer);
  static std::shared_ptr<Striper> create(Peer& peer);
  explicit Striper(Peer& peer)
      : RailWorker(peer.scheduler()), peer_(peer), redial_(scheduler_.loop(), [this] { wake_(); }) {}
  ~Striper() override { drop_links(); }

  /// Or may be about to have some. Now and then this has it look again.
  bool has_links();
  [[nodiscard]] std::vector<LinkInfo> links() const { return queue_->links(); }
  void on_reconnected(bool same_server);
  void drop_links() { queue_->remove_links(); }

  /// A task for these extents, which has started.
  template <class Extents>
  Task& start(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const Extents& extents,
              const WaitOptions& options) {
    auto& transfer = scheduler_.make<StripedTransfer>(*this, region, opcode, options);
    try {
      if constexpr (std::is_same_v<Extents, StridedRuns>) {
        transfer.set_runs(extents);
      } else {
        for (const auto& extent : extents) transfer.add(extent.offset, extent.bytes);
      }
    } catch (...) {
      transfer.end();
      scheduler_.destroy(transfer);
      throw;
    }
    return transfer.start();
  }

 private:
  friend class StripedTransfer;

  void advance() override;
  std::shared_ptr<OpenRegion> region_for(StripedJob& job) override { return job.task->region; }

  void add(const std::shared_ptr<StripedJob>& job);
  void stop(StripedJob& job, const Error& why, Duration grace, bool closing);
  void end_transfers();
  void look_for_links();
  void add_links(const wire::LinksReply& offered);

  Peer& peer_;
  loop::Timer redial_;
  TimePoint redial_at_;
  TimePoint next_look_;
  bool expects_links_ = true;  // It has yet to look, or found some when it last did.
};

/// As `Peer::striper_for`, for all of these.
template <class Extents>
Striper* striper_for(Peer& peer, const Extents& extents) {
  if (!peer.may_stripe()) return nullptr;
  std::uint64_t bytes = 0;
  for (const auto& extent : extents) bytes += extent.bytes.size();
  return peer.striper_for(bytes);
}

inline Striper* striper_for(Peer& peer, const StridedRuns& runs) { return peer.striper_for(runs.packed().size()); }

}  // namespace longarm::detail
