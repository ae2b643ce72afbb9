#pragma once
// Patches made and applied in memory, for the tests and the fuzzer.

#include "weights/dtypes.hpp"
#include "weights/patch_reader.hpp"
#include "weights/patch_writer.hpp"

namespace longarm::weights {

inline const std::string result_digest(32, 'r');

/// For a file of one entry. `piece_size` is a whole number of elements.
inline std::vector<std::byte> make_patch(const Entry& entry, ConstBytes before, ConstBytes after,
                                         std::size_t piece_size) {
  PatchWriter writer;
  writer.begin(1);
  writer.begin_entry(entry, before);
  for (std::size_t at = 0; at < after.size(); at += piece_size)
    writer.compare(after.subspan(at, std::min(piece_size, after.size() - at)));
  writer.end_entry(std::array<std::size_t, 1>{0});
  const ConstBytes patch = writer.finish(1, std::string(32, 'b'), result_digest);
  return {patch.begin(), patch.end()};
}

/// Returns the bytes of the patch that it has read. Throws `corrupt`, or `std::out_of_range` for a read past its end.
inline std::size_t apply_patch(ConstBytes patch, const Entry& entry, const Shape& start, const Tensor& target) {
  const std::array wanted{
      PatchReader::Wanted{0, bits_of(entry.dtype) / 8, std::make_shared<Projection>(start, entry.shape, target)}};
  PatchReader reader(patch.size(), 1, result_digest, wanted);
  std::size_t bytes_read = 0;
  for (std::vector<Extent> reads = reader.next_reads(); !reads.empty(); reads = reader.next_reads()) {
    for (const auto& [offset, into] : reads) {
      if (offset > patch.size() || into.size() > patch.size() - offset)
        throw std::out_of_range("a read past the patch");
      std::memcpy(into.data(), &patch[offset], into.size());
      bytes_read += into.size();
    }
  }
  if (const std::optional<TileChanges>& changes = reader.changes()[0])
    wanted[0].projection->apply(*changes, target.bytes.data());
  return bytes_read;
}

}  // namespace longarm::weights
