#pragma once

#include <cassert>

/// States what Longarm's own code guarantees. Checked in every build but an optimised one; never for a peer's input.
#define LONGARM_INVARIANT(condition) assert(condition)
