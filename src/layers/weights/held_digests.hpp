#pragma once

// Tells whether the program's memory holds a piece already, by hashing that memory. Nothing less is certain: an
// allocator gives an address out again, and an engine that sleeps keeps its tensors but not their contents.

#include <mutex>
#include <unordered_map>

#include "weights/block.hpp"
#include "weights/slice.hpp"

namespace longarm::weights {

/// The digest of the bytes that `block` would fill in `target`, in the order of its source.
std::string digest_of_target(const Block& block, ConstBytes target);

/// The digests of parts of shards, which a publisher can't know. They are learnt by loading those parts. Thread-safe.
class PartDigests {
 public:
  /// Empty if it isn't known.
  [[nodiscard]] std::string find(std::string_view shard_digest, const Block& part) const;
  void add(std::string_view shard_digest, const Block& part, std::string digest);

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::string> digests_;
};

}  // namespace longarm::weights
