#pragma once
// Turns strided copies from files into reads.

#include <longarm/replicas.hpp>

#include "weights/block.hpp"

namespace longarm::weights {

/// Reads go straight into place, with two exceptions that pass through a scratch buffer: short runs that lie close
/// together are read with their gaps, and short runs that are apart in the target are read packed.
class ReadBatcher {
 public:
  /// Fills the extents, whose `region` is the file, and may change them.
  using Read = std::function<void(std::span<ReplicaExtent>)>;

  ReadBatcher(Transport transport, Read read);

  /// The CPU can't scatter into GPU memory, so there every run is read into place, which is slow for short ones.
  static bool suits_gpu(const Block& block) { return block.axes.empty() || block.run >= 256; }

  /// It may be carried out at once, or as late as `finish`. The block's source strides decrease, as a shard's do.
  void add(std::size_t file, const Block& block, std::byte* target);
  void finish();

 private:
  struct Scatter {
    Block block;  ///< From the scratch buffer.
    std::byte* target = nullptr;
  };

  /// The read that covers a block, with its innermost gaps where they are short. Its target is packed.
  [[nodiscard]] Block covering_read(const Block& block) const;
  void add_through_scratch(std::size_t file, const Block& block, std::byte* target);
  void add_extent(std::size_t file, const Block& block, std::byte* into);

  std::uint64_t read_cost_;  // How many bytes move in the time that one more read takes.
  Read read_;
  std::vector<ReplicaExtent> extents_;
  std::vector<Scatter> scatters_;
  std::unique_ptr<std::byte[]> scratch_;
  std::uint64_t scratch_used_ = 0;
};

}  // namespace longarm::weights
