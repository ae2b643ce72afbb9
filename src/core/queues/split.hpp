#pragma once
// The one place where a range of bytes is cut into work requests.

#include <algorithm>
#include <longarm/gpu.hpp>

#include "fabric/queues.hpp"
#include "memory/domain.hpp"

namespace longarm::queues {

/// What a channel's device asks of a read or write.
struct RequestLimits {
  std::uint32_t longest = 0;
  std::uint32_t longest_copied = 0;  ///< A write of up to this length is `copied`, and so needs no local key.
  bool needs_keys = false;
  std::uint64_t domain = 0;  ///< The serial of the domain whose keys those are.
};

/// Bytes under one key, in this process or in the peer's.
struct KeyedRange {
  std::uint64_t address = 0;
  std::uint64_t length = 0;
  std::uint32_t key = 0;
};

/// Local bytes, as far as `registration` covers them. With no registration, all of them.
inline KeyedRange local_range(const std::byte* start, std::uint64_t length, const memory::Keys::Segment* registration) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  if (registration == nullptr) return {address, length};
  return {address, std::min<std::uint64_t>(length, registration->end - start), registration->local_key};
}

/// The longest read or write that starts both ranges, neither of which is empty, and stays within both.
inline fabric::WorkRequest first_request(fabric::Opcode opcode, KeyedRange local, KeyedRange remote,
                                         const RequestLimits& limits) {
  const auto length =
      static_cast<std::uint32_t>(std::min<std::uint64_t>(std::min(local.length, remote.length), limits.longest));
  auto* const start = reinterpret_cast<std::byte*>(local.address);
  return {.opcode = opcode,
          .copied = opcode == fabric::Opcode::write && length <= limits.longest_copied && !is_on_gpu(start),
          .length = length,
          .local = start,
          .local_key = local.key,
          .remote_key = remote.key,
          .remote_address = remote.address};
}

}  // namespace longarm::queues
