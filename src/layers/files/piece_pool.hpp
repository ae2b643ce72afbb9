#pragma once

#include <algorithm>
#include <longarm/client.hpp>
#include <vector>

#include "base/host.hpp"
#include "base/invariant.hpp"
#include "base/mapping.hpp"
#include "base/transfer_window.hpp"

namespace longarm::files {

/// The memory that a stream passes through. The piece that was given back last is taken first, so a stream with
/// little in flight touches little, and that stays in the cache.
///
/// It is pinned where that saves a copy and the locked-memory limit allows. Otherwise the library stages it.
class PiecePool {
 public:
  static constexpr std::size_t piece_size = 1_MiB;

  /// Enough for `wanted` pieces or the largest window. It makes do with fewer if only those can be pinned.
  PiecePool(const Client& client, Transport transport, std::uint64_t wanted) {
    const std::uint64_t pinnable = transport == Transport::rdma ? spare_locked_memory() / piece_size : 0;
    std::uint64_t count = std::clamp<std::uint64_t>(wanted, 1, TransferWindow::largest / piece_size);
    if (pinnable >= 2) count = std::min(count, pinnable);
    memory_ = Mapping::anonymous(count * piece_size);
    if (pinnable >= 2) pinned_ = client.pin(memory_.bytes());
    while (count-- > 0) free_.emplace_back(memory_.bytes().subspan(count * piece_size, piece_size));
  }

  [[nodiscard]] bool empty() const { return free_.empty(); }
  Bytes take() {
    LONGARM_INVARIANT(!empty());
    const Bytes piece = free_.back();
    free_.pop_back();
    return piece;
  }
  void give_back(Bytes piece) { free_.push_back(piece); }

 private:
  Mapping memory_;
  Buffer pinned_;
  std::vector<Bytes> free_;
};

}  // namespace longarm::files
