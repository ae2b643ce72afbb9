#pragma once

#include <optional>

#include "weights/patch.hpp"

namespace longarm::weights {

/// Finds a patch, while the new file is written from its start to its end. It keeps its memory from one to the next.
class PatchWriter {
 public:
  /// The most that one `compare` takes.
  static constexpr std::size_t longest_piece = 4096;

  void begin(std::size_t entries);
  /// `old` is the entry's bytes in the base.
  void begin_entry(const Entry& entry, ConstBytes old);
  /// Takes the entry's next elements.
  void compare(ConstBytes piece);
  /// An entry in which too much has changed gets no section. `names` are its index, and those of any tied to it.
  void end_entry(std::span<const std::size_t> names);
  /// Valid until the next `begin`. Empty if no entry has a section.
  ConstBytes finish(std::uint64_t base_version, std::string_view base_digest, std::string_view digest);

 private:
  struct Change {
    std::uint64_t value;
    std::uint32_t tile;  // Within its band, which is one row of tiles.
    std::uint16_t place;
  };

  template <class Word>
  void compare_words(ConstBytes piece);
  void move_to_row(std::uint64_t element);
  void end_band();

  std::vector<std::byte> patch_;
  std::size_t entries_ = 0;
  // The entry under way. It has no tiling once it has been given up.
  std::optional<Tiling> tiling_;
  ConstBytes old_;
  std::uint64_t word_size_ = 0;
  std::uint64_t compared_ = 0;  // Elements.
  std::uint64_t changes_ = 0;
  std::uint64_t row_ = 0;
  std::vector<Change> band_;
  std::vector<std::uint64_t> tile_starts_;
  std::vector<std::uint16_t> places_;
  std::vector<std::byte> values_;
};

/// Sets one bit for each of 64 bytes that differs, in each of `lines` masks.
void find_differences(const std::byte* one, const std::byte* other, std::size_t lines, std::uint64_t* masks);

}  // namespace longarm::weights
