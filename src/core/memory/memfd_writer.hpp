#pragma once

#include "base/digest.hpp"
#include "memory/region_memory.hpp"

namespace longarm::detail {

/// Fills a region's memory from its start. Unlike a store to a fresh mapping, `write` neither faults nor zeroes.
class MemfdWriter {
 public:
  MemfdWriter(std::uint64_t expected_size, Access access);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  void append(ConstBytes bytes);
  /// A read-only region has its digest.
  std::shared_ptr<RegionMemory> finish();

 private:
  Access access_;
  Descriptor memfd_ = create_memfd();
  Mapping expected_;
  Digest digest_;
  std::uint64_t size_ = 0;
};

}  // namespace longarm::detail
