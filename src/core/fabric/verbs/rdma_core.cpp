#include "fabric/verbs/rdma_core.hpp"

#include <dlfcn.h>

#include <atomic>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/text.hpp"

namespace longarm::fabric::verbs {
namespace {

/// It is never closed: providers can't be unloaded, and a device's thread may outlive its last user.
void* open_library(const char* file) {
  if (void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL)) return library;
  fail(Errc::no_device,
       "cannot load rdma-core ({}); install libibverbs1, librdmacm1 and ibverbs-providers (on Red Hat, libibverbs "
       "and librdmacm), inside a container too, or use the tcp transport",
       printable(dlerror()));
}

void* find_function(void* library, const char* name, const char* version) {
  if (void* function = dlvsym(library, name, version)) return function;
  fail(Errc::no_device, "this host's rdma-core lacks {} ({}); install rdma-core 28 or later, or use the tcp transport",
       name, version);
}

RdmaCore find_functions() {
  RdmaCore found;
#define LONGARM_FIND(name, version) \
  found.name = reinterpret_cast<decltype(found.name)>(find_function(library, #name, version));
  void* library = open_library("libibverbs.so.1");
  LONGARM_IBVERBS_FUNCTIONS(LONGARM_FIND)
  found.ibv_is_fork_initialized = reinterpret_cast<decltype(found.ibv_is_fork_initialized)>(
      dlvsym(library, "ibv_is_fork_initialized", "IBVERBS_1.13"));
  found.ibv_reg_dmabuf_mr =
      reinterpret_cast<decltype(found.ibv_reg_dmabuf_mr)>(dlvsym(library, "ibv_reg_dmabuf_mr", "IBVERBS_1.12"));
  library = open_library("librdmacm.so.1");
  LONGARM_RDMACM_FUNCTIONS(LONGARM_FIND)
#undef LONGARM_FIND
  return found;
}

}  // namespace

// A failure isn't remembered, so the libraries may be installed while a server runs.
void load_rdma_core() {
  static ForkSafeMutex mutex;
  static std::atomic<bool> loaded = false;
  if (loaded) return;
  const RdmaCore found = find_functions();  // Outside the lock, since the loader takes locks of its own.
  const std::lock_guard lock(mutex);
  if (!loaded) core = found;
  loaded = true;
}

}  // namespace longarm::fabric::verbs
