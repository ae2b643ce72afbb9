#pragma once

#include "base/intrusive_list.hpp"
#include "memory/gpu/pinned_piece.hpp"

namespace longarm::detail {

/// One connection's share of the pinned pieces, which its transfers take in turn. A connection can always have one, so
/// none waits for another's server.
class PieceQuota {
 public:
  struct Waiter : ListHook {
    std::function<void()> wake;  ///< It only takes note.
  };

  /// Empty if the waiter has to wait, and is now in line.
  memory::PinnedPiece take(memory::Gpu& gpu, std::uint64_t wanted, Waiter& waiter) {
    memory::PinnedPiece piece;
    if (held_ < most_held && (line_.empty() || &line_.front() == &waiter)) piece = {gpu, wanted, held_ == 0};
    if (piece) {
      held_ += piece.bytes().size();
      leave(waiter);
    } else if (!waiter.linked()) {
      line_.push_back(waiter);
    }
    return piece;
  }
  void give_back(memory::PinnedPiece piece) {
    if (!piece) return;
    held_ -= piece.bytes().size();
    wake_first();
  }
  void leave(Waiter& waiter) {
    if (!waiter.linked()) return;
    waiter.unlink();
    wake_first();
  }

 private:
  static constexpr std::uint64_t most_held = 32_MiB;

  void wake_first() const {
    if (!line_.empty()) line_.front().wake();
  }

  std::uint64_t held_ = 0;
  IntrusiveList<Waiter> line_;
};

}  // namespace longarm::detail
