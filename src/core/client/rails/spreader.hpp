#pragma once

#include "client/rails/carrier.hpp"

namespace longarm::detail {

class Spreader;

/// A transfer that is shared out among links. Its extents have been checked.
class SpreadTransfer final : public Task {
 public:
  SpreadTransfer(Spreader& spreader, std::shared_ptr<OpenRegion> its_region, fabric::Opcode opcode,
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

  Spreader& spreader_;
  std::shared_ptr<SpreadJob> job_ = std::make_shared<SpreadJob>();
  LeaseList leases_;
};

/// Finds a connection's other links, and carries the main connection's own shares. No transfer waits for a link.
class Spreader final : public Carrier {
 public:
  /// For a peer that is connected.
  static bool may_find_links(const Peer& peer);
  static std::shared_ptr<Spreader> create(Peer& peer);
  explicit Spreader(Peer& peer)
      : Carrier(peer.scheduler()), peer_(peer), redial_(scheduler_.loop(), [this] { wake_(); }) {}
  ~Spreader() override { drop_links(); }

  /// Or may be about to have some. Now and then this has it look again.
  bool has_links();
  [[nodiscard]] std::vector<LinkInfo> links() const { return board_->links(); }
  void on_reconnected(bool same_server);
  void drop_links() { board_->remove_links(); }

  /// A task for these extents, which has started.
  template <class Extents>
  Task& start(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const Extents& extents,
              const WaitOptions& options) {
    auto& transfer = scheduler_.make<SpreadTransfer>(*this, region, opcode, options);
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
  friend class SpreadTransfer;

  void advance() override;
  std::shared_ptr<OpenRegion> region_for(SpreadJob& job) override { return job.task->region; }

  void add(const std::shared_ptr<SpreadJob>& job);
  void stop(SpreadJob& job, const Error& why, Duration grace, bool closing);
  void end_transfers();
  void look_for_links();
  void add_links(const wire::LinksReply& offered);

  Peer& peer_;
  loop::Timer redial_;
  TimePoint redial_at_;
  TimePoint next_look_;
  bool expects_links_ = true;  // It has yet to look, or found some when it last did.
};

/// As `Peer::spreader_for`, for all of these.
template <class Extents>
Spreader* spreader_for(Peer& peer, const Extents& extents) {
  if (!peer.may_spread()) return nullptr;
  std::uint64_t bytes = 0;
  for (const auto& extent : extents) bytes += extent.bytes.size();
  return peer.spreader_for(bytes);
}

inline Spreader* spreader_for(Peer& peer, const StridedRuns& runs) { return peer.spreader_for(runs.packed().size()); }

}  // namespace longarm::detail
