#pragma once

#include <longarm/remote_region.hpp>

#include "weights/projection.hpp"

namespace longarm::weights {

/// Takes some tiles out of a peer's patch, with no I/O of its own.
class PatchReader {
 public:
  struct Wanted {
    std::size_t entry = 0;
    std::uint64_t word_size = 0;  ///< Of the entry's type.
    std::shared_ptr<const Projection> projection;
  };

  /// `entries` is how many the patched file has, and `result` is its digest. `wanted` outlives this.
  PatchReader(std::uint64_t patch_size, std::size_t entries, std::string result, std::span<const Wanted> wanted);

  /// What to read from the patch before the next call. Once it gives nothing, the rest is valid. Throws `corrupt`.
  std::vector<Extent> next_reads();

  [[nodiscard]] std::uint64_t base_version() const { return header_.base_version; }
  [[nodiscard]] std::string base() const { return {header_.base.data(), header_.base.size()}; }
  /// One for each that is wanted. Nothing where the patch has no section for it.
  std::vector<std::optional<TileChanges>>& changes() { return changes_; }

 private:
  void ask_for(std::uint64_t offset, Bytes into);
  void ask_for_tables();
  void ask_for_tiles(std::size_t index);
  void check_places(std::size_t index) const;

  std::uint64_t size_;
  std::string result_;
  std::span<const Wanted> wanted_;
  int step_ = 0;
  std::vector<Extent> reads_;
  PatchHeader header_;
  std::vector<std::uint64_t> sections_;
  std::vector<std::vector<std::uint64_t>> tile_starts_;
  std::vector<std::optional<TileChanges>> changes_;
};

}  // namespace longarm::weights
