#pragma once

#include <atomic>

#include "fabric/gpu_access.hpp"

namespace longarm::fabric::tcp {

/// One thread's way between its sockets and registered GPU memory. All copies end within a connection's turn.
class GpuStaging {
 public:
  /// `access` is set before the first key to GPU memory is given out.
  explicit GpuStaging(const std::atomic<const GpuAccess*>& access) : access_(access) {}

  /// Where to put bytes that are meant for `target`. Then call `store`.
  Bytes room(const std::byte* target, std::size_t length) {
    if (!stage_) stage_ = access_.load()->borrow_stage(target);
    if (used_ + length > GpuStage::size) finish();
    return {stage_->data() + used_, length};
  }
  void store(std::byte* target, std::size_t length) { stage_->add_copy(target, take(length), length); }
  /// Where the bytes will be after `finish`, and until the next use.
  const std::byte* fetch(const std::byte* source, std::size_t length) {
    room(source, length);
    std::byte* const staged = take(length);
    stage_->add_copy(staged, source, length);
    return staged;
  }

  void finish() {
    if (used_ == 0) return;
    stage_->wait();
    used_ = 0;
  }
  /// As `finish`, after a turn that has failed.
  void abandon() noexcept {
    if (used_ == 0) return;
    stage_.reset();
    used_ = 0;
  }

 private:
  std::byte* take(std::size_t length) { return stage_->data() + std::exchange(used_, used_ + length); }

  const std::atomic<const GpuAccess*>& access_;
  std::unique_ptr<GpuStage> stage_;
  std::size_t used_ = 0;
};

}  // namespace longarm::fabric::tcp
