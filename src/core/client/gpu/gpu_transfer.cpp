#include "client/gpu/gpu_transfer.hpp"

#include "client/gpu/local_gpu_copy.hpp"
#include "client/gpu/staged_transfer.hpp"

namespace longarm::detail {

Task& GpuTransfer::launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode,
                          std::span<const ConstExtent> extents, const WaitOptions& options) {
  return launch(region, opcode, options, [&](GpuTransfer& transfer) {
    for (const auto& [offset, bytes] : extents) {
      region->check(offset, bytes.size());
      if (!bytes.empty()) transfer.cursor_for(bytes).add({offset, transfer.admit(bytes)});
    }
  });
}

Task& GpuTransfer::launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, std::uint64_t offset,
                          std::span<const Stride> dimensions, ConstBytes packed, const WaitOptions& options) {
  return launch(region, opcode, options, [&](GpuTransfer& transfer) {
    transfer.cursor_for(packed).set_runs({*region, offset, dimensions, transfer.admit(packed)});
  });
}

Task& GpuTransfer::launch(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const WaitOptions& options,
                          const std::function<void(GpuTransfer&)>& fill) {
  if (opcode == fabric::Opcode::write) region->check_writable();
  Scheduler& scheduler = region->peer->scheduler();
  GpuTransfer& transfer = region->local
                              ? static_cast<GpuTransfer&>(scheduler.make<LocalGpuCopy>(region, opcode, options))
                              : scheduler.make<StagedTransfer>(region, opcode, options);
  try {
    fill(transfer);
    region->local ? region->check_mapping() : region->check_usable();
  } catch (...) {
    transfer.end();
    scheduler.destroy(transfer);
    throw;
  }
  return transfer.start(region->copies);
}

}  // namespace longarm::detail
