#pragma once

#include <map>

#include "memory/pin.hpp"

namespace longarm::detail {

/// A server's pinned buffers, kept for reuse so that a call registers nothing. Thread-safe; buffers keep it alive.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  /// Idle buffers are freed rather than let the pool grow past `target` bytes.
  explicit BufferPool(std::uint64_t target) : target_(target) {}

  /// What a buffer of this size really takes.
  static std::uint64_t footprint(std::uint64_t size);

  Buffer allocate(std::size_t size);
  /// Frees the buffers that have lain idle since the last sweep, or all idle ones.
  void sweep(bool everything = false);

 private:
  struct Shelf {
    std::vector<Buffer> idle;
    std::size_t untouched = 0;  // How many at its bottom have not been taken since the last sweep.
  };

  Buffer take(std::uint64_t block_size);
  void give_back(Buffer block);

  std::uint64_t target_;
  std::mutex mutex_;
  std::map<std::uint64_t, Shelf> shelves_;
  std::uint64_t total_ = 0;
};

}  // namespace longarm::detail
