#pragma once

namespace longarm::fabric::verbs {

/// Makes `fork` harmless to this process's pinned memory, and keeps its children from holding its devices open.
/// Call it once rdma-core is loaded, and before any memory is registered. Thread-safe.
void prepare_for_forks();

}  // namespace longarm::fabric::verbs
