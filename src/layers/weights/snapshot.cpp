#include "weights/snapshot.hpp"

#include <algorithm>
#include <cstring>
#include <longarm/gpu.hpp>

#include "base/bulk_copy.hpp"
#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "weights/convert.hpp"
#include "weights/dtypes.hpp"
#include "weights/json_walk.hpp"
#include "weights/slice.hpp"

namespace longarm::weights {
namespace {

/// Each piece is copied and hashed twice while it is in the first-level cache, and while the next is prefetched.
constexpr std::size_t hashed_piece_size = PatchWriter::longest_piece;
constexpr std::size_t gathered_part_size = 256_KiB;
/// The data starts on a page, with room for the header to grow, so that one allocation fits every version.
constexpr std::uint64_t header_alignment = 4_KiB;
constexpr std::uint64_t header_slack = 1_KiB;
constexpr std::uint64_t most_header_padding = 64_KiB;

/// Appends to a file in memory, and hashes it.
class FileWriter {
 public:
  explicit FileWriter(Bytes file) : file_(file) {}

  /// Hashes the bytes into `part` as well, and gives them to `patch` if there is one.
  void append(ConstBytes bytes, Digest& part, PatchWriter* patch = nullptr) {
    const Bytes target = file_.subspan(size_, bytes.size());
    const bool from_gpu = is_on_gpu(bytes);
    if (from_gpu) copy_bytes(target, std::exchange(bytes, target));
    while (!bytes.empty()) {
      const ConstBytes piece = bytes.first(std::min(bytes.size(), hashed_piece_size - size_ % hashed_piece_size));
      if (!from_gpu) copy_streaming(file_.data() + size_, piece.data(), piece.size());
      if (patch != nullptr) patch->compare(piece);
      whole_.add(piece);
      part.add(piece);
      size_ += piece.size();
      bytes = bytes.subspan(piece.size());
    }
  }

  /// Returns the file's digest.
  std::string finish() {
    end_streaming();
    return whole_.text();
  }

 private:
  Bytes file_;
  std::size_t size_ = 0;
  Digest whole_;
};

void check_published(const Slice& slice, Rank rank) {
  if (!is_utf8(slice.name) || slice.name == "__metadata__") slice.refuse("has a name that safetensors doesn't allow");
  slice.check();
  if (std::any_of(slice.step.begin(), slice.step.end(), [](std::uint64_t step) { return step != 1; })) {
    slice.refuse("has a step, but a published slice must be a box");
  }
  const bool is_part = (!slice.whole.empty() && slice.whole != slice.shape) ||
                       std::any_of(slice.start.begin(), slice.start.end(), [](std::uint64_t at) { return at != 0; });
  if (is_part && rank.world_size == 1) slice.refuse("is a slice, but there is no other rank; give rank and world_size");
}

}  // namespace

Snapshot::Snapshot(std::span<const ConstTensor> tensors, const std::map<std::string, std::string>& metadata, Rank rank,
                   const std::string& dtype) {
  for (const auto& [key, value] : metadata) {
    if (is_utf8(key) && is_utf8(value) && !key.starts_with(own_metadata_prefix)) continue;
    fail(Errc::invalid_argument, "metadata {} must be UTF-8, and its key may not start with {}", quote_briefly(key),
         quote(own_metadata_prefix));
  }
  header_.metadata = metadata;

  std::vector<const ConstTensor*> by_name;
  by_name.reserve(tensors.size());
  for (const ConstTensor& tensor : tensors) by_name.push_back(&tensor);
  std::sort(by_name.begin(), by_name.end(), [](const auto* a, const auto* b) { return a->name < b->name; });
  std::map<std::tuple<const std::byte*, std::string_view, Shape, Shape>, std::size_t> part_with_memory;
  for (const ConstTensor* tensor : by_name) {
    const Slice slice(*tensor);
    check_published(slice, rank);
    if (!parts_.empty() && header_.entries.back().name == slice.name) slice.refuse("is given twice");
    const auto [part, is_new] =
        part_with_memory.try_emplace({tensor->bytes.data(), tensor->dtype, slice.shape, slice.strides}, parts_.size());
    if (is_new) parts_.push_back({{}, tensor, slice.packing()});
    parts_[part->second].entries.push_back(header_.entries.size());
    const bool is_cast = !dtype.empty() && is_convertible(slice.dtype) && bits_of(slice.dtype) > 8;
    header_.entries.push_back({slice.name, is_cast ? dtype : slice.dtype, slice.shape});
    placements_.push_back(slice.start.empty() ? Placement() : Placement{slice.start, slice.whole});
  }

  // The widest types come first, which aligns every element with no gaps.
  const auto bits = [&](const Part& part) { return bits_of(header_.entries[part.entries.front()].dtype); };
  std::stable_sort(parts_.begin(), parts_.end(), [&](const Part& a, const Part& b) { return bits(a) > bits(b); });
  for (const Part& part : parts_) {
    const std::uint64_t begin = data_size_;
    const std::optional<std::uint64_t> size = size_of(part.source->shape, bits(part));
    if (!size || __builtin_add_overflow(data_size_, *size, &data_size_) || data_size_ > INT64_MAX)
      fail(Errc::invalid_argument, "the sizes of the tensors add up to more than a region can hold");
    for (const std::size_t entry : part.entries) {
      header_.entries[entry].begin = begin;
      header_.entries[entry].end = data_size_;
    }
  }
}

void Snapshot::set_stamp(const Stamp& stamp, std::span<const std::string> may_differ) {
  const Header in_file = make_rank_header(header_, stamp, placements_, may_differ);
  std::size_t dimensions = 0;
  for (const Entry& entry : header_.entries) dimensions += entry.shape.size();
  if (header_.entries.size() > max_tensors || dimensions > max_dimensions_in_all ||
      in_file.metadata.size() > max_metadata_keys) {
    fail(Errc::too_large, "a rank publishes at most {} tensors, with {} dimensions in all, and {} keys of metadata",
         max_tensors, max_dimensions_in_all, max_metadata_keys);
  }
  encoded_ = encode_header(in_file);
  if (const std::uint64_t limit = max_header_size - most_header_padding; encoded_.size() > limit) {
    fail(Errc::too_large, "the names and metadata take {} bytes, and the limit is {}; publish fewer", encoded_.size(),
         limit);
  }
}

bool Snapshot::fits(const SnapshotMemory& memory) const {
  const std::uint64_t needed = encoded_.size() + data_size_;
  return memory.file.size() >= needed && memory.file.size() - needed <= most_header_padding &&
         (memory.file.size() - data_size_) % header_alignment == 0 &&
         memory.digests.size() == digests_size(header_.entries.size());
}

SnapshotMemory Snapshot::allocate() const {
  const std::uint64_t data_start =
      (encoded_.size() + header_slack) / header_alignment * header_alignment + header_alignment;
  return {Region::create(data_start + data_size_, Access::read),
          Region::create(digests_size(header_.entries.size()), Access::read)};
}

void Snapshot::produce(const Part& part, const std::function<void(ConstBytes)>& take) const {
  const ConstTensor& tensor = *part.source;
  const std::string& dtype = header_.entries[part.entries.front()].dtype;
  if (has_no_elements(tensor.shape)) return;
  std::vector<std::byte> on_host;
  if (is_on_gpu(tensor.bytes) &&
      (!part.block.axes.empty() || dtype != tensor.dtype)) {  // Only the CPU gathers and casts.
    on_host.resize(tensor.bytes.size());
    copy_bytes(on_host, tensor.bytes);
  }
  const std::byte* const source = on_host.empty() ? tensor.bytes.data() : on_host.data();
  const auto cast = [&](ConstBytes bytes) {
    if (dtype == tensor.dtype) return take(bytes);
    std::array<std::byte, 4 * hashed_piece_size> converted;
    const std::size_t from_size = bits_of(tensor.dtype) / 8;
    const std::size_t to_size = bits_of(dtype) / 8;
    for (std::size_t count = 0; !bytes.empty(); bytes = bytes.subspan(count * from_size)) {
      count = std::min(bytes.size() / from_size, converted.size() / to_size);
      convert(tensor.dtype, bytes.data(), dtype, converted.data(), count);
      take(Bytes(converted).first(count * to_size));
    }
  };
  std::vector<std::byte> gathered;
  part.block.split(gathered_part_size, [&](Block piece) {
    if (piece.axes.empty()) return cast({source + piece.from, piece.run});
    gathered.resize(piece.size());
    piece.to = 0;
    piece.copy(source, gathered.data());
    cast(gathered);
  });
}

void Snapshot::write(const SnapshotMemory& memory, PatchWriter* patch, ConstBytes base) {
  const auto write_line = [&](std::size_t line, const Digest& digest) {
    std::memcpy(memory.digests.bytes().data() + line * digest_line_size, (digest.text() + '\n').data(),
                digest_line_size);
  };
  FileWriter file(memory.file.bytes());
  pad_header(encoded_, memory.file.size() - data_size_);
  Digest of_header;
  file.append(encoded_, of_header);
  write_line(0, of_header);

  if (patch != nullptr) patch->begin(header_.entries.size());
  for (const Part& part : parts_) {
    const Entry& entry = header_.entries[part.entries.front()];
    if (patch != nullptr)
      patch->begin_entry(entry, base.last(data_size_).subspan(entry.begin, entry.end - entry.begin));
    Digest of_tensor;
    produce(part, [&](ConstBytes bytes) { file.append(bytes, of_tensor, patch); });
    if (patch != nullptr) patch->end_entry(part.entries);
    for (const std::size_t name : part.entries) write_line(name + 1, of_tensor);
  }
  memory.file.set_digest(file.finish());
  memory.digests.set_digest();
}

}  // namespace longarm::weights
