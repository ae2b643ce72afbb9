// It compiles only if memory/gpu/cuda.hpp agrees with cuda.h.

#include "memory/gpu/cuda.hpp"
// After ours, since it renames functions by macros.
#include <cuda.h>

#include <type_traits>

namespace longarm::cuda {

/// Whether a call passes the two alike, and for a pointer to a value, whether that has the same size.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Theirs> || sizeof(Ours) != sizeof(Theirs)) {
    return false;
  } else if constexpr (std::is_void_v<std::remove_pointer_t<Theirs>>) {
    return std::is_void_v<std::remove_pointer_t<Ours>>;
  } else if constexpr (std::is_pointer_v<Ours> && requires { sizeof(std::remove_pointer_t<Theirs>); }) {
    return alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return std::is_class_v<Ours> == std::is_class_v<Theirs>;
  }
}

template <class... Ours, class... Theirs>
constexpr bool alike(Status (*)(Ours...), CUresult (*)(Theirs...)) {
  return (alike<Ours, Theirs>() && ...);
}

#define CHECK_FUNCTION(name, suffix, parameters) \
  static_assert(alike(static_cast<Status(*) parameters>(nullptr), &::name##suffix), #name);
LONGARM_CUDA_FUNCTIONS(CHECK_FUNCTION)

static_assert(success == CUDA_SUCCESS && out_of_memory == CUDA_ERROR_OUT_OF_MEMORY &&
              deinitialized == CUDA_ERROR_DEINITIALIZED && not_ready == CUDA_ERROR_NOT_READY);
static_assert(memory_type_attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE &&
              device_ordinal_attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(device_memory == CU_MEMORYTYPE_DEVICE && unified_memory == CU_MEMORYTYPE_UNIFIED);
static_assert(dma_buf_handle == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && stream_non_blocking == CU_STREAM_NON_BLOCKING);
static_assert(event_disable_timing == CU_EVENT_DISABLE_TIMING && host_portable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(invalid_value == CUDA_ERROR_INVALID_VALUE && relaxed_capture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(ipc_lazy_peer_access == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

static_assert(capture_implicit == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT &&
              sync_memops_attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
static_assert(host_page_tables_attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES &&
              flush_options_attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS &&
              writes_ordering_attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
static_assert(flush_from_host == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST &&
              flush_current_context == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX &&
              flush_to_all_devices == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_ALL_DEVICES);

#define SAME_PLACE(ours, theirs) (offsetof(Copy2D, ours) == offsetof(CUDA_MEMCPY2D, theirs))
static_assert(SAME_PLACE(from.memory_type, srcMemoryType) && SAME_PLACE(from.device, srcDevice) &&
              SAME_PLACE(from.pitch, srcPitch) && SAME_PLACE(to.memory_type, dstMemoryType) &&
              SAME_PLACE(to.device, dstDevice) && SAME_PLACE(to.pitch, dstPitch) && SAME_PLACE(width, WidthInBytes) &&
              SAME_PLACE(height, Height));

}  // namespace longarm::cuda
