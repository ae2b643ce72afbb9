#include "weights/patch_reader.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace longarm::weights {
namespace {

[[noreturn]] void refuse_patch(std::string_view fault) { fail(Errc::corrupt, "the patch {}", fault); }

}  // namespace

PatchReader::PatchReader(std::uint64_t patch_size, std::size_t entries, std::string result,
                         std::span<const Wanted> wanted)
    : size_(patch_size),
      result_(std::move(result)),
      wanted_(wanted),
      sections_(entries),
      tile_starts_(wanted.size()),
      changes_(wanted.size()) {}

std::vector<Extent> PatchReader::next_reads() {
  for (; reads_.empty() && step_ < 4; ++step_) {
    if (step_ == 0) {
      ask_for(0, Bytes(&header_, sizeof header_));
      ask_for(sizeof header_, sections_);
    }
    if (step_ == 1) ask_for_tables();
    for (std::size_t index = 0; index < wanted_.size(); ++index) {
      if (step_ == 2 && changes_[index]) ask_for_tiles(index);
      if (step_ == 3 && changes_[index]) check_places(index);
    }
  }
  return std::exchange(reads_, {});
}

void PatchReader::ask_for(std::uint64_t offset, Bytes into) {
  if (offset > size_ || into.size() > size_ - offset) refuse_patch("is cut short");
  if (!into.empty()) reads_.push_back({offset, into});
}

void PatchReader::ask_for_tables() {
  if (header_.magic != PatchHeader().magic || header_.format != PatchHeader().format)
    refuse_patch("is of an unknown format");
  if (header_.entries != sections_.size() || std::string_view(header_.result.data(), header_.result.size()) != result_)
    refuse_patch("is for another file");
  for (std::size_t index = 0; index < wanted_.size(); ++index) {
    const std::uint64_t section = sections_[wanted_[index].entry];
    if (section == 0) continue;
    const Tiling& tiling = wanted_[index].projection->tiling();
    const std::uint64_t tiles = tiling.down() * tiling.across();
    if (tiles >= size_ / sizeof(std::uint64_t)) refuse_patch("is cut short");
    tile_starts_[index].resize(tiles + 1);
    ask_for(section, tile_starts_[index]);
    changes_[index].emplace();
  }
}

void PatchReader::ask_for_tiles(std::size_t index) {
  const auto& [entry, word_size, projection] = wanted_[index];
  const std::vector<std::uint64_t>& starts = tile_starts_[index];
  const std::uint64_t places_at = sections_[entry] + starts.size() * sizeof starts[0];
  const std::uint64_t all = starts.back();
  if (starts.front() != 0 || !std::ranges::is_sorted(starts) ||
      all > projection->tiling().rows * projection->tiling().columns)
    refuse_patch("has a table that makes no sense");
  if (all > (size_ - places_at) / (sizeof(std::uint16_t) + word_size)) refuse_patch("is cut short");

  TileChanges& changes = *changes_[index];
  std::uint64_t total = 0;
  for (const std::uint64_t tile : projection->tiles()) {
    const std::uint64_t count = starts[tile + 1] - starts[tile];
    if (count > UINT16_MAX + 1) refuse_patch("has more changes in a tile than it has elements");
    if (count > 0) changes.tiles.push_back({tile, count});
    total += count;
  }
  changes.places.resize(total);
  changes.values.resize(total * word_size);
  const auto ask_for_column = [&](std::uint64_t offset, std::uint64_t width, Bytes into) {
    for (const auto [tile, count] : changes.tiles) {
      ask_for(offset + starts[tile] * width, into.first(count * width));
      into = into.subspan(count * width);
    }
  };
  ask_for_column(places_at, sizeof(std::uint16_t), changes.places);
  ask_for_column(places_at + all * sizeof(std::uint16_t), word_size, changes.values);
}

// Only a tile at the edge of the shard has places that lie outside it.
void PatchReader::check_places(std::size_t index) const {
  const Tiling& tiling = wanted_[index].projection->tiling();
  std::span<const std::uint16_t> left = changes_[index]->places;
  for (const auto [tile, count] : changes_[index]->tiles) {
    const std::uint64_t rows = tiling.rows - (tile / tiling.across() << tiling.row_bits());
    const std::uint64_t columns = tiling.columns - (tile % tiling.across() << tiling.column_bits);
    const auto is_outside = [&](unsigned place) {
      return place >> tiling.column_bits >= rows || (place & ((1U << tiling.column_bits) - 1)) >= columns;
    };
    if (is_outside(UINT16_MAX) && std::ranges::any_of(left.first(count), is_outside))
      refuse_patch("changes an element that doesn't exist");
    left = left.subspan(count);
  }
}

}  // namespace longarm::weights
