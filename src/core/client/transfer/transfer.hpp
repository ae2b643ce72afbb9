#pragma once

#include "client/connect/peer_task.hpp"
#include "client/open_region.hpp"
#include "client/transfer/transfer_plan.hpp"
#include "fabric/queues.hpp"

namespace longarm::detail {

/// A read or write over a connection, as its queue sees it: pieces that are posted one after another.
class Transfer : public PeerTask {
 public:
  /// Joins its connection's queue, or ends if it has no piece.
  Transfer& enqueue();
  /// Once every piece is posted: makes more, or returns false.
  virtual bool refill() { return false; }
  [[nodiscard]] std::string activity() const final;
  [[nodiscard]] bool uses(const OpenRegion& other) const final { return region.get() == &other; }

  std::shared_ptr<OpenRegion> region;
  fabric::Opcode opcode;
  bool small = false;  ///< It may overtake others that wait.
  /// A write that ends only when every reader can see it. A card acknowledges a write that is still on its bus, where
  /// only that card's own later requests are ordered behind it.
  bool flushes = false;
  std::optional<std::uint64_t> unflushed;  ///< An offset that it has written to, until the flush is posted.
  ContiguousRun* next = nullptr;           ///< The pieces before it are posted, and it has shrunk by the part that is.
  ContiguousRun* last = nullptr;           ///< One past the end.
  std::uint64_t last_batch = 0;

 protected:
  static constexpr std::uint64_t most_small_bytes = 64_KiB;

  Transfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, const WaitOptions& options);

  static ContiguousRun piece_of(std::uint64_t offset, ConstBytes bytes, PinLease* lease) {
    return {offset, const_cast<std::byte*>(bytes.data()), bytes.size(), lease};  // Only a read writes to it.
  }

 private:
  bool withdraw() final;
};

}  // namespace longarm::detail
