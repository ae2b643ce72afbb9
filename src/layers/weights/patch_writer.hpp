#pragma once

#include <optional>

#include "weights/patch.hpp"

namespace longarm::weights {

/// Finds the elements in which two versions of an entry differ. It keeps its memory from one entry to the next.
class SectionFinder {
 public:
  /// Fills `section`, or leaves it empty if so much has changed that reading the entry is better.
  void find(const Entry& entry, ConstBytes before, ConstBytes after, std::vector<std::byte>& section);

 private:
  struct Change {
    std::uint64_t value;
    std::uint32_t tile;  // Within its band, which is one row of tiles.
    std::uint16_t place;
  };

  template <class Word>
  bool compare(const Tiling& tiling, ConstBytes before, ConstBytes after);
  template <class Word>
  void end_bands_before(const Tiling& tiling, std::uint64_t band);

  std::vector<Change> band_;
  std::vector<std::uint64_t> tile_starts_;
  std::vector<std::uint16_t> places_;
  std::vector<std::byte> values_;
};

/// A patch that is being put together.
struct PatchDraft {
  struct Section {
    std::vector<std::size_t> entries;  ///< More than one if they are tied.
    std::vector<std::byte> bytes;
  };

  /// 0 if every section is empty.
  [[nodiscard]] std::uint64_t size() const;
  /// The memory is zeroed, and has that size.
  void write(std::uint64_t base_version, std::string_view base_digest, std::string_view digest, Bytes patch) const;

  std::size_t entries = 0;
  std::vector<Section> sections;
};

}  // namespace longarm::weights
