#pragma once

#include <cstdint>
#include <longarm/bytes.hpp>

namespace longarm {

/// Fills `bytes` from the system's secure generator.
void fill_random(Bytes bytes);

/// Unguessable, and never 0.
std::uint64_t random_id();

}  // namespace longarm
