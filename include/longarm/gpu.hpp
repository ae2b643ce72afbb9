#pragma once
// CUDA device memory. The driver is loaded when it is first asked for; without one, these throw `no_device`.

#include <longarm/bytes.hpp>
#include <longarm/export.hpp>
#include <string>
#include <vector>

namespace longarm {

/// Device memory, as bytes that work wherever host memory does, whole or in parts. Each operation on them starts after
/// the work that is then queued on `stream`, a `cudaStream_t` or `CUstream` that must outlive it.
///
/// Their `data()` carries the GPU and the stream, so it is no pointer for the CPU, nor for CUDA: see `gpu_address`.
/// Throws `invalid_argument` if the range isn't the memory of one GPU.
[[nodiscard]] LONGARM_API Bytes on_gpu(void* address, std::size_t size, void* stream = nullptr);
[[nodiscard]] inline ConstBytes on_gpu(const void* address, std::size_t size, void* stream = nullptr) {
  return on_gpu(const_cast<void*>(address), size, stream);
}

[[nodiscard]] inline bool is_on_gpu(const void* data) { return reinterpret_cast<std::intptr_t>(data) < 0; }
[[nodiscard]] inline bool is_on_gpu(ConstBytes bytes) { return is_on_gpu(bytes.data()); }

/// CUDA's pointer to bytes that are on a GPU.
[[nodiscard]] LONGARM_API void* gpu_address(ConstBytes bytes);

/// The GPU that they are on, counted as in `gpus`.
[[nodiscard]] LONGARM_API unsigned gpu_number(ConstBytes bytes);

/// As `memcpy`, for either kind of memory: it waits for the streams, and returns when the bytes have landed.
/// Throws `invalid_argument` if the sizes differ.
LONGARM_API void copy_bytes(Bytes to, ConstBytes from);

struct GpuInfo {
  unsigned number = 0;  ///< As CUDA counts in this process.
  std::string name;
  std::uint64_t memory = 0;
  std::string driver;  ///< The CUDA version that the driver supports, such as "13.0".
};

/// The GPUs that this process can use. Throws `no_device`, with the cause and the remedy, if there is none.
[[nodiscard]] LONGARM_API std::vector<GpuInfo> gpus();

}  // namespace longarm
