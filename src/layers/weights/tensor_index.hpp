#pragma once
// The whole tensors that a set of files holds, and where each part of each one is.

#include <memory>

#include "weights/rank_file.hpp"

namespace longarm::weights {

using Files = std::vector<std::shared_ptr<const FileLayout>>;

/// An entry of a file.
struct Place {
  std::size_t file = 0;
  std::size_t entry = 0;
};

/// A box of a tensor, with at least one element.
struct Shard {
  /// At least one, by rank.
  std::vector<Place> places;
};

class TensorIndex {
 public:
  /// Of a checkpoint. `index`, if not empty, says which file counts for a name that several have.
  static TensorIndex of_checkpoint(const Files& files, const std::map<std::string, std::string>& index);
  /// Of a publisher's files, by rank. Throws `corrupt` unless the shards of each tensor agree and tile it.
  static TensorIndex of_ranks(const Files& files);

  /// Sorted by name.
  [[nodiscard]] const std::vector<TensorInfo>& tensors() const { return tensors_; }
  /// They cover the tensor, and don't overlap.
  [[nodiscard]] const std::vector<Shard>& shards(std::size_t tensor) const { return shards_[tensor]; }

  [[nodiscard]] Shape start_of(const Shard& shard) const;
  [[nodiscard]] const Shape& shape_of(const Shard& shard) const;
  [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const;
  /// Throws `not_found`, with the nearest names.
  [[nodiscard]] std::size_t at(std::string_view name) const;

 private:
  explicit TensorIndex(Files files) : files_(std::move(files)) {}

  Files files_;
  std::vector<TensorInfo> tensors_;
  std::vector<std::vector<Shard>> shards_;
};

/// Whether one catalog describes both.
bool same_layout(const Files& a, const Files& b);

}  // namespace longarm::weights
