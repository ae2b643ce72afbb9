#pragma once
// Which bytes of which shards fill a reader's tensors. A plan holds no addresses, so it lasts while the shapes do.

#include "weights/aliasing.hpp"
#include "weights/block.hpp"
#include "weights/slice.hpp"
#include "weights/tensor_index.hpp"

namespace longarm::weights {

struct ShardCopy {
  std::size_t target = 0;  ///< An index into the reader's tensors.
  std::size_t tensor = 0;  ///< Into the catalog,
  std::size_t shard = 0;   ///< and into that tensor's shards.
  Block block;             ///< From the shard's first byte, to the target's.
};

class LoadPlan {
 public:
  /// Throws, naming the tensor, if a name, type or shape doesn't fit.
  LoadPlan(const TensorIndex& catalog, std::span<const Tensor> targets, bool convert = false);

  /// Whether it is also the plan for these, given the same catalog.
  [[nodiscard]] bool fits(std::span<const Tensor> targets) const;

  [[nodiscard]] const std::vector<ShardCopy>& pieces() const { return pieces_; }
  /// The targets of another type than their tensors. They have no pieces.
  [[nodiscard]] const std::vector<std::size_t>& conversions() const { return conversions_; }
  [[nodiscard]] bool may_convert() const { return may_convert_; }
  /// Sets of served targets that have bytes in common. A load is right only if their sources agree there.
  [[nodiscard]] const std::vector<std::vector<std::size_t>>& aliases() const { return aliases_; }
  [[nodiscard]] std::uint64_t offset_among_aliases(std::size_t target) const { return overlap_groups_[target].offset; }
  /// The target whose pieces fill this one: itself, unless they are tied.
  [[nodiscard]] std::size_t filled_by(std::size_t target) const { return filled_by_[target]; }

 private:
  void find_aliases(const std::vector<std::optional<std::size_t>>& tensors);
  void add_pieces(const TensorIndex& catalog, std::size_t target, std::size_t tensor);

  bool may_convert_;
  std::vector<Slice> slices_;
  std::vector<OverlapGroup> overlap_groups_;
  std::vector<std::vector<std::size_t>> aliases_;
  std::vector<std::size_t> filled_by_;
  std::vector<ShardCopy> pieces_;
  std::vector<std::size_t> conversions_;
};

}  // namespace longarm::weights
