#pragma once
// Reads and writes of which the program's memory, or else a `local` region, is on a GPU.

#include "client/gpu/fenced_task.hpp"
#include "client/transfer/extent_cursor.hpp"

namespace longarm::detail {

/// What the two kinds have in common: the checked extents, apart by where they lie.
class GpuTransfer : public FencedTask {
 public:
  // Each needs an Entry, and checks its ranges.
  static Task& launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode,
                      std::span<const ConstExtent> extents, const WaitOptions& options);
  static Task& launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, std::uint64_t offset,
                      std::span<const Stride> dimensions, ConstBytes packed, const WaitOptions& options);

 protected:
  GpuTransfer(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const WaitOptions& options)
      : FencedTask(*region->peer, options.timeout), region_(region), opcode_(opcode) {}

  [[nodiscard]] bool reading() const { return opcode_ == fabric::Opcode::read; }

  std::shared_ptr<OpenRegion> region_;
  fabric::Opcode opcode_;
  ExtentCursor on_gpu_;
  ExtentCursor on_host_;

 private:
  static Task& launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const WaitOptions& options,
                      const std::function<void(GpuTransfer&)>& fill);
  ExtentCursor& cursor_for(ConstBytes bytes) { return is_on_gpu(bytes) ? on_gpu_ : on_host_; }
};

}  // namespace longarm::detail
