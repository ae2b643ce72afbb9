#pragma once

#include <longarm/client.hpp>

#include "base/mapping.hpp"
#include "cli/process.hpp"

namespace longarm::cli {

/// The memory that a stream passes through, in pieces that are used in turn.
///
/// It is pinned where that saves a copy and the locked-memory limit allows. Otherwise the library stages it.
class Pieces {
 public:
  /// It makes do with fewer than `count` if only those can be pinned.
  Pieces(const Client& client, Transport transport, std::size_t count, std::size_t size) : size_(size) {
    const std::uint64_t pinnable = transport == Transport::rdma ? spare_locked_memory() / size : 0;
    count_ = pinnable >= 2 ? std::min<std::uint64_t>(count, pinnable) : count;
    memory_ = Mapping::anonymous(count_ * size);
    if (pinnable >= 2) pinned_ = client.pin(memory_.bytes());
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// The piece for this turn, cut to `most` bytes.
  [[nodiscard]] Bytes at(std::uint64_t turn, std::uint64_t most) const {
    return memory_.bytes().subspan(turn % count_ * size_, std::min<std::uint64_t>(size_, most));
  }

 private:
  std::size_t count_ = 0;
  std::size_t size_;
  Mapping memory_;
  Buffer pinned_;
};

}  // namespace longarm::cli
