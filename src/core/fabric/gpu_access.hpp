#pragma once
// What the fabrics ask of a GPU's driver, which lies above them. GPU memory is settled, as in memory/gpu/gpu.hpp.

#include <longarm/gpu.hpp>
#include <memory>

#include "base/descriptor.hpp"

namespace longarm::fabric {

/// Pinned host memory, and copies between it and GPUs. When the destructor returns, none is running.
class GpuStage {
 public:
  static constexpr std::size_t size = 2_MiB;

  virtual ~GpuStage() = default;
  [[nodiscard]] virtual std::byte* data() const = 0;
  /// Copies run in the order that they are added, and may start as late as `wait`.
  virtual void add_copy(std::byte* to, const std::byte* from, std::size_t length) = 0;
  virtual void wait() = 0;
};

/// Thread-safe.
class GpuAccess {
 public:
  [[nodiscard]] virtual std::unique_ptr<GpuStage> borrow_stage(const std::byte* memory) const = 0;
  /// A dma-buf of whole host pages. Empty if the driver or the GPU has none to give.
  [[nodiscard]] virtual Descriptor export_pages(ConstBytes pages) const = 0;
  /// The driver's own pointer.
  [[nodiscard]] virtual void* address(const std::byte* memory) const = 0;

 protected:
  ~GpuAccess() = default;
};

}  // namespace longarm::fabric
