#pragma once

#include <list>

#include <set>
#include "client/gpu/gpu_transfer.hpp"
#include "memory/gpu/copy_queue.hpp"

namespace longarm::detail {

/// A transfer over a connection. Unless the card reaches the memory, it goes in pinned pieces, of which some are on the
/// wire while the GPU copies others.
class StagedTransfer final : public GpuTransfer {
 public:
  StagedTransfer(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const WaitOptions& options);

 private:
  /// A read is on the wire and then copied, and a write the reverse. With no piece, it is only on the wire.
  struct Slot {
    std::vector<Extent> parts;
    memory::PinnedPiece piece;
    std::optional<memory::CopyQueue> copies;
    Task* on_wire = nullptr;
  };

  void advance() override;
  void stop(const Error& why, Duration grace) override;
  void on_end() override;

  void send_what_needs_no_piece();
  bool card_reaches(ConstBytes bytes);
  void fill_slots();
  void wait_in_line();
  /// Returns true when it is done.
  bool advance(Slot& slot);
  void start_copies(Slot& slot);
  void send_piece(Slot& slot);
  template <class Kind, class Extents>
  void send(Slot& slot, const Extents& extents);
  void empty(Slot& slot);
  void end_unless_on_wire();

  std::list<Slot> slots_;
  std::set<memory::Gpu*> written_by_card_;
  PieceQuota::Waiter place_in_line_;
  std::uint64_t progress_seen_ = 0;
  TimePoint last_progress_ = started();
  bool begun_ = false;
};

}  // namespace longarm::detail
