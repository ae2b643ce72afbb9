#pragma once

#include <longarm/replicas.hpp>
#include <vector>

namespace longarm::replica {

/// The unit in which a read is shared out among servers, and passed along a chain.
inline constexpr std::size_t piece_size = 256_KiB;

/// What one server is asked for in one operation: some runs of a region, or one strided slice of it.
struct Piece {
  std::size_t region = 0;
  std::size_t size = 0;
  std::vector<Extent> runs{};
  std::vector<Stride> dimensions{};  ///< If there are any, there is one run, and it holds the slice's packed bytes.

  [[nodiscard]] Operation<void> read_from(const RemoteRegion& source, Duration timeout) const;
};

/// Throws what `RemoteRegion::read_strided` would for this extent of `region`.
void check_extent(const ReplicaExtent& extent, const RegionInfo& region);

/// Cuts checked extents into pieces, in order.
class PieceCutter {
 public:
  explicit PieceCutter(std::vector<ReplicaExtent> extents);

  [[nodiscard]] bool empty() const { return next_ == extents_.size(); }
  /// Of the next piece.
  [[nodiscard]] std::size_t region() const { return extents_[next_].region; }
  /// The next piece, of 1 to `limit` bytes.
  Piece cut(std::size_t limit);

 private:
  void cut_strided(Piece& piece, std::size_t limit);
  void add_run(Piece& piece, std::uint64_t offset, std::size_t size);

  std::vector<ReplicaExtent> extents_;  // None is empty.
  std::size_t next_ = 0;
  std::size_t position_ = 0;  // The bytes of the next extent that are in earlier pieces.
};

}  // namespace longarm::replica
