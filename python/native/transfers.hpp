#pragma once
// What RemoteRegion and Replicas have in common.

#include "base/error.hpp"
#include "base/text.hpp"
#include "convert.hpp"
#include "operation.hpp"

namespace longarm::python {

/// Room for a read of `size` bytes, or if that is None, of the rest. A wrong range is refused before it is allocated.
inline NewBytes room_for_read(const RegionInfo& region, std::uint64_t offset, nb::handle size) {
  const std::uint64_t rest = region.size - std::min(offset, region.size);
  const std::uint64_t length = size.is_none() ? rest : to_u64(size, "size");
  if (offset > region.size || length > rest) {
    fail(Errc::out_of_range, "{} bytes at offset {} go past the end of region {}, which has {}", length, offset,
         quote(region.name), region.size);
  }
  return NewBytes(length);
}

/// For `adopt`: an operation's value is the bytes that it has filled.
struct Filled {
  nb::object bytes;
  nb::object operator()() const { return bytes; }
};

}  // namespace longarm::python
