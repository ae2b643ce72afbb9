#pragma once

#include "client/gpu/gpu_transfer.hpp"
#include "client/task/helper_step.hpp"

namespace longarm::detail {

/// A transfer by `local`. A helper thread runs it.
class LocalGpuCopy final : public GpuTransfer {
 public:
  LocalGpuCopy(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode, const WaitOptions& options)
      : GpuTransfer(region, opcode, options) {}

 private:
  void advance() override;
  void stop(const Error& why, Duration grace) override;

  // On the helper.
  void copy_with_host_region(const std::atomic<bool>& stopping);
  void copy_with_gpu_region(const std::atomic<bool>& stopping);

  HelperStep step_;
};

}  // namespace longarm::detail
