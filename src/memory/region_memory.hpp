#pragma once

#include <longarm/region.hpp>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"

namespace longarm::detail {

struct RegionMemory {
  std::shared_ptr<const void> owner;  ///< Of wrapped memory.
  Descriptor file;                    ///< A sealed memfd. None for wrapped memory.
  Mapping mapping;
  Bytes bytes;
  Access access = Access::read;
  std::string digest;  ///< Fixed before the region is published.
};

/// A memfd of this size, mapped writable here. Nobody can resize it, and with `Access::read` nobody else can write it.
RegionMemory create_shared_memory(std::uint64_t size, Access access);

}  // namespace longarm::detail
