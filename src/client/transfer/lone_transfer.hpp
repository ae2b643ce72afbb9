#pragma once
// Reads and writes of one extent over a connection. One that is a single work request is posted at once, past the
// queue; if it also blocks, it needs no task unless the answer is slow.

#include <longarm/remote_region.hpp>

#include "fabric/queues.hpp"

namespace longarm::detail {

// These check the extent and the rights.

template <fabric::Opcode opcode>
Operation<void> start_lone(const RemoteRegion& handle, std::uint64_t offset, ConstBytes bytes, WaitOptions options);
template <fabric::Opcode opcode>
void run_lone(const RemoteRegion& handle, std::uint64_t offset, ConstBytes bytes, WaitOptions options);

}  // namespace longarm::detail
