#include "memory/gpu/cuda.hpp"

#include <dlfcn.h>

#include <atomic>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::cuda {
namespace {

struct LoadedDriver : Driver {
  unsigned born = fork_generation();
};

// It is never unloaded: threads may use it while the process exits.
std::atomic<const LoadedDriver*> loaded_driver = nullptr;

std::string name_of(const Driver& functions, Status status) {
  const char* name = nullptr;
  const bool known = functions.cuGetErrorName(status, &name) == success && name != nullptr;
  return known ? name : fmt::format("CUDA error {}", status);
}

void* find_function(void* library, const char* symbol) {
  if (void* function = dlsym(library, symbol)) return function;
  fail(Errc::no_device, "this host's NVIDIA driver lacks {}; install one for CUDA 11.7 or later", symbol);
}

std::unique_ptr<LoadedDriver> load_driver() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(Errc::no_device,
         "cannot load the CUDA driver ({}); install NVIDIA's driver, give a container its GPUs, or use host memory",
         printable(dlerror()));
  }
  auto found = std::make_unique<LoadedDriver>();
#define LONGARM_FIND_CUDA(name, suffix, parameters) \
  found->name = reinterpret_cast<decltype(found->name)>(find_function(library, #name #suffix));
  LONGARM_CUDA_FUNCTIONS(LONGARM_FIND_CUDA)
#undef LONGARM_FIND_CUDA
  if (const Status status = found->cuInit(0); status != success) {
    fail(Errc::no_device,
         "the CUDA driver has no GPU for this process ({}); see nvidia-smi and CUDA_VISIBLE_DEVICES, and don't fork "
         "after using CUDA",
         name_of(*found, status));
  }
  return found;
}

}  // namespace

// It takes no lock, since the driver's start may fork.
const Driver& driver() {
  const LoadedDriver* known = loaded_driver.load(std::memory_order_acquire);
  if (known == nullptr) {
    std::unique_ptr<LoadedDriver> made = load_driver();
    if (loaded_driver.compare_exchange_strong(known, made.get())) known = made.release();
  }
  if (forked_since(known->born)) {
    fail(Errc::no_device, "CUDA doesn't work in a child that was forked after its parent used it; spawn the process");
  }
  return *known;
}

bool inherited() noexcept {
  const LoadedDriver* const known = loaded_driver.load(std::memory_order_acquire);
  return known != nullptr && forked_since(known->born);
}

void check(Status status, const char* action) {
  if (status == success) return;
  fail(status == out_of_memory ? Errc::device_limit : Errc::system, "cannot {}: {}", action, name_of(driver(), status));
}

void check_teardown(Status status, const char* action) noexcept {
  if (status == success || status == deinitialized) return;  // The driver goes first when the process exits.
  log(LogLevel::warning, "cannot {}: {}", action, name_of(*loaded_driver.load(), status));
}

}  // namespace longarm::cuda
