#pragma once
// Copies a rank's tensors into the memory that serves them.

#include <longarm/region.hpp>

#include "weights/block.hpp"
#include "weights/patch_writer.hpp"
#include "weights/rank_file.hpp"

namespace longarm::weights {

/// The two regions of one rank's share of a version.
struct SnapshotMemory {
  Region file;
  Region digests;
};

class Snapshot {
 public:
  /// Checks the tensors, which must outlive it. Throws `invalid_argument`, naming the tensor. `dtype` is as in
  /// `PublisherOptions`.
  Snapshot(std::span<const ConstTensor> tensors, const std::map<std::string, std::string>& metadata, Rank rank,
           const std::string& dtype = {});

  [[nodiscard]] const std::vector<Entry>& entries() const { return header_.entries; }

  /// Encodes the header. The rest comes after this.
  void set_stamp(const Stamp& stamp, std::span<const std::string> may_differ);

  [[nodiscard]] bool fits(const SnapshotMemory& memory) const;
  [[nodiscard]] SnapshotMemory allocate() const;
  /// No client may be able to read the memory. `patch` may be null. It gets the differences from `base`, which is the
  /// file of a snapshot with the same entries.
  void write(const SnapshotMemory& memory, PatchWriter* patch = nullptr, ConstBytes base = {});

 private:
  struct Part {
    std::vector<std::size_t> entries;  ///< More than one if they are tied.
    const ConstTensor* source;
    Block block;  ///< To a packed target. Unused if the tensor is empty.
  };

  /// Gives the part's bytes in the file, in order.
  void produce(const Part& part, const std::function<void(ConstBytes)>& take) const;

  Header header_;
  std::vector<Placement> placements_;
  std::vector<Part> parts_;  // In the order of the file.
  std::uint64_t data_size_ = 0;
  std::string encoded_;
};

}  // namespace longarm::weights
