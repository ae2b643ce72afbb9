#pragma once
// Turns strided copies from files into reads.

#include <longarm/replicas.hpp>

#include <deque>
#include "weights/block.hpp"

namespace longarm::weights {

/// Reads go straight into place, with two exceptions that pass through a scratch buffer: short runs that lie close
/// together are read with their gaps, and short runs that are apart in the target are read packed.
class ReadBatcher {
 public:
  explicit ReadBatcher(Transport transport) : read_cost_(transport == Transport::local ? 64 : 512) {}

  /// The CPU can't scatter into GPU memory, so there every run is read into place, which is slow for short ones.
  static bool suits_gpu(const Block& block) { return block.axes.empty() || block.run >= 256; }

  /// The block's source strides decrease, as a shard's do.
  void add(std::size_t file, Block block, std::byte* target) { waiting_.push_back({file, std::move(block), target}); }
  [[nodiscard]] bool empty() const { return waiting_.empty(); }
  /// The next extents to fill, whose `region` is the file. Call `finish_batch` once they are.
  std::vector<ReplicaExtent> next_batch();
  void finish_batch();

 private:
  struct Copy {
    std::size_t file = 0;
    Block block;
    std::byte* target = nullptr;
  };

  struct Scatter {
    Block block;  ///< From the scratch buffer.
    std::byte* target = nullptr;
  };

  /// The read that covers a block, with its innermost gaps where they are short. Its target is packed.
  [[nodiscard]] Block covering_read(const Block& block) const;
  /// Returns false, and leaves it waiting, if the scratch buffer is full.
  bool add_through_scratch(Copy copy);
  void add_extent(std::size_t file, const Block& block, std::byte* into);

  std::uint64_t read_cost_;  // How many bytes move in the time that one more read takes.
  std::deque<Copy> waiting_;
  std::vector<ReplicaExtent> extents_;
  std::vector<Scatter> scatters_;
  std::unique_ptr<std::byte[]> scratch_;
  std::uint64_t scratch_used_ = 0;
};

}  // namespace longarm::weights
