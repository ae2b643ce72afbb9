// Fuzzes the reader of patches. An input's first bytes choose a shard and a slice of it, and the rest is laid over a
// real patch of that shard. It must be refused as `corrupt`, or else touch nothing but the slice.

#include <cstdlib>

#include "weights/patching.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace longarm;
  using namespace longarm::weights;
  if (size < 6) return 0;
  const Entry entry{"tensor",
                    std::array{"U8", "BF16", "F32", "F64"}.at(data[0] % 4),
                    {1U + data[1] % 3, 1U + data[2], 1U + data[3] * 2U}};
  const std::size_t word = bits_of(entry.dtype) / 8;
  const std::vector<std::byte> before(count_of(entry.shape) * word);
  std::vector<std::byte> after = before;
  for (std::size_t at = 0; at < after.size(); at += 4999) after[at] = std::byte{1};
  std::vector<std::byte> patch = make_patch(entry, before, after, PatchWriter::longest_piece);
  const std::size_t overlay_at = std::min<std::size_t>(data[5], patch.size());
  patch.resize(data[0] < 128 ? std::max(patch.size(), overlay_at + size - 6) : overlay_at + size - 6);
  std::copy_n(reinterpret_cast<const std::byte*>(data) + 6, size - 6,
              patch.begin() + static_cast<std::ptrdiff_t>(overlay_at));

  const std::uint64_t first = data[4] % entry.shape[2];
  const Shape shape{entry.shape[0], entry.shape[1], (entry.shape[2] - first + 1) / 2};
  std::vector<std::byte> memory(count_of(shape) * word);
  try {
    apply_patch(patch, entry, {0, 0, 0},
                {.dtype = entry.dtype, .shape = shape, .bytes = memory, .start = {0, 0, first}, .step = {1, 1, 2}});
  } catch (const Error& error) {
    if (error.errc() != Errc::corrupt) std::abort();
  }
  return 0;
}
