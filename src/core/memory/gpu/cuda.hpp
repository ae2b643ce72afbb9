#pragma once
// The part of CUDA's driver interface that the library uses, declared here so that building needs no toolkit.
// tests/gpu checks it against cuda.h where there is one.

#include <array>
#include <cstddef>
#include <cstdint>

namespace longarm::cuda {

using Status = int;
using Address = unsigned long long;
using Context = struct OpaqueContext*;
using Stream = struct OpaqueStream*;
using Event = struct OpaqueEvent*;
using Uuid = std::array<char, 16>;
using IpcHandle = std::array<char, 64>;

inline constexpr Status success = 0;
inline constexpr Status invalid_value = 1;
inline constexpr Status out_of_memory = 2;
inline constexpr Status deinitialized = 4;
inline constexpr Status not_ready = 600;
inline constexpr Status capture_implicit = 906;

inline constexpr int memory_type_attribute = 2;
inline constexpr int device_ordinal_attribute = 9;
inline constexpr int sync_memops_attribute = 6;
inline constexpr int host_page_tables_attribute = 100;
inline constexpr int flush_options_attribute = 117;
inline constexpr int writes_ordering_attribute = 118;
inline constexpr int flush_from_host = 1;
inline constexpr int flush_current_context = 0;
inline constexpr int flush_to_all_devices = 200;
inline constexpr int highest_priority = -100;  ///< The driver raises it to the highest that it has.
inline constexpr int device_memory = 2;
inline constexpr int unified_memory = 4;
inline constexpr int dma_buf_handle = 1;
inline constexpr int relaxed_capture = 2;
inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned host_portable = 1;
inline constexpr unsigned ipc_lazy_peer_access = 1;
inline constexpr std::uintptr_t legacy_stream = 1;
inline constexpr std::uintptr_t per_thread_stream = 2;

struct Copy2D {
  struct Side {
    std::size_t x = 0;
    std::size_t y = 0;
    int memory_type = unified_memory;
    void* host = nullptr;
    Address device = 0;
    void* array = nullptr;
    std::size_t pitch = 0;
  };
  Side from;
  Side to;
  std::size_t width = 0;
  std::size_t height = 0;
};

// Each function's name, the suffix of its symbol, and its parameters. All return a Status.
#define LONGARM_CUDA_FUNCTIONS(EACH)                                     \
  EACH(cuInit, , (unsigned))                                             \
  EACH(cuDriverGetVersion, , (int*))                                     \
  EACH(cuGetErrorName, , (Status, const char**))                         \
  EACH(cuDeviceGetCount, , (int*))                                       \
  EACH(cuDeviceGet, , (int*, int))                                       \
  EACH(cuDeviceGetName, , (char*, int, int))                             \
  EACH(cuDeviceGetPCIBusId, , (char*, int, int))                         \
  EACH(cuDeviceGetUuid, _v2, (Uuid*, int))                               \
  EACH(cuDeviceTotalMem, _v2, (std::size_t*, int))                       \
  EACH(cuDevicePrimaryCtxRetain, , (Context*, int))                      \
  EACH(cuCtxPushCurrent, _v2, (Context))                                 \
  EACH(cuCtxPopCurrent, _v2, (Context*))                                 \
  EACH(cuThreadExchangeStreamCaptureMode, , (int*))                      \
  EACH(cuPointerGetAttributes, , (unsigned, int*, void**, Address))      \
  EACH(cuMemAlloc, _v2, (Address*, std::size_t))                         \
  EACH(cuMemFree, _v2, (Address))                                        \
  EACH(cuMemGetAddressRange, _v2, (Address*, std::size_t*, Address))     \
  EACH(cuMemHostRegister, _v2, (void*, std::size_t, unsigned))           \
  EACH(cuMemsetD8Async, , (Address, unsigned char, std::size_t, Stream)) \
  EACH(cuMemcpyAsync, , (Address, Address, std::size_t, Stream))         \
  EACH(cuMemcpy2DAsync, _v2, (const Copy2D*, Stream))                    \
  EACH(cuStreamCreateWithPriority, , (Stream*, unsigned, int))           \
  EACH(cuStreamGetCtx, , (Stream, Context*))                             \
  EACH(cuStreamIsCapturing, , (Stream, int*))                            \
  EACH(cuCtxSynchronize, , ())                                           \
  EACH(cuCtxEnablePeerAccess, , (Context, unsigned))                     \
  EACH(cuDeviceGetAttribute, , (int*, int, int))                         \
  EACH(cuPointerSetAttribute, , (const void*, int, Address))             \
  EACH(cuFlushGPUDirectRDMAWrites, , (int, int))                         \
  EACH(cuStreamQuery, , (Stream))                                        \
  EACH(cuStreamSynchronize, , (Stream))                                  \
  EACH(cuEventCreate, , (Event*, unsigned))                              \
  EACH(cuEventRecord, , (Event, Stream))                                 \
  EACH(cuEventQuery, , (Event))                                          \
  EACH(cuEventDestroy, _v2, (Event))                                     \
  EACH(cuIpcGetMemHandle, , (IpcHandle*, Address))                       \
  EACH(cuIpcOpenMemHandle, _v2, (Address*, IpcHandle, unsigned))         \
  EACH(cuIpcCloseMemHandle, , (Address))                                 \
  EACH(cuMemGetHandleForAddressRange, , (void*, Address, std::size_t, int, unsigned long long))

struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define LONGARM_DECLARE_CUDA(name, suffix, parameters) Status(*name) parameters = nullptr;
  LONGARM_CUDA_FUNCTIONS(LONGARM_DECLARE_CUDA)
#undef LONGARM_DECLARE_CUDA
};

/// Loads and initialises libcuda on first use. Throws `no_device`, with the remedy; in a forked child of a process
/// that has used it, too. Thread-safe.
const Driver& driver();
/// Whether this is such a child, which must leave the driver's objects alone.
bool inherited() noexcept;

/// Throws "cannot <action>: <status>" unless it is `success`.
void check(Status status, const char* action);
/// The same for a destructor, which logs it.
void check_teardown(Status status, const char* action) noexcept;

}  // namespace longarm::cuda
