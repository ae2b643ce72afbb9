#pragma once

#include <deque>
#include <functional>

#include "base/digest.hpp"
#include "replica/chain.hpp"

namespace longarm::replica {

/// Fills the parts of a copy in order, as one run of bytes, with a window of pieces in flight.
class CopyStream {
 public:
  struct Events {
    /// Called often, with the count of bytes at the start of the run that are in place.
    std::function<void(std::uint64_t copied)> on_progress;
    /// A part is whole. False ends the stream.
    std::function<bool(const CopyPart& part, const std::string& digest)> on_part;
  };

  /// Copies the parts from `first` up to `end`. With no `chain`, it reads from the replicas alone.
  CopyStream(ReplicaReader& replicas, CopyChain* chain, const std::vector<CopyPart>& parts, std::size_t first,
             std::size_t end, Events events);
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;
  ~CopyStream() { drop_pieces(); }

  void run();

 private:
  /// A place in the run. Bytes are counted from the start of the whole copy.
  struct Cursor {
    std::size_t part = 0;
    std::uint64_t position = 0;
  };

  struct PieceInFlight {
    std::uint64_t size = 0;
    std::vector<Buffer> pinned;
    Operation<void> read;
  };

  void follow_chain();
  void start_pieces();
  void start_piece(std::uint64_t limit);
  void pin(const CopyPart& part, std::size_t span, std::vector<Buffer>& pinned);
  bool take_piece();
  bool hash_up_to(std::uint64_t position);
  void drop_pieces();

  ReplicaReader& replicas_;
  CopyChain* chain_;
  const std::vector<CopyPart>& parts_;
  std::size_t end_part_;
  std::uint64_t end_position_;
  Events events_;

  std::shared_ptr<RelayLink> from_;  // Where the pieces in flight come from; null for the replicas.
  bool switching_ = false;           // The chain has chosen another place, so no more start until they have arrived.
  Cursor requested_;
  Cursor arrived_;
  Digest digest_;  // Of what has arrived of that part.
  Bytes pinned_span_;
  Buffer pin_;
  std::deque<PieceInFlight> pieces_;
};

}  // namespace longarm::replica
