#pragma once

#include "fabric/gpu_access.hpp"

namespace longarm::memory {

/// What the fabrics need to register GPU memory, and `tcp` to serve it.
const fabric::GpuAccess& gpu_access();

}  // namespace longarm::memory
