#pragma once

#include <map>

#include "base/clock.hpp"
#include "memory/pin.hpp"
#include "server/reclaimer.hpp"

namespace longarm::detail {

/// A server's pinned buffers, kept for reuse so that a call registers nothing. Thread-safe; buffers keep it alive.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  /// Idle buffers are freed rather than let the pool grow past `target` bytes.
  BufferPool(std::uint64_t target, std::shared_ptr<Reclaimer> reclaimer)
      : target_(target), reclaimer_(std::move(reclaimer)) {}

  /// What a buffer of this size really takes.
  static std::uint64_t footprint(std::uint64_t size);

  Buffer allocate(std::size_t size);
  /// Frees the buffers that have lain idle since the last sweep, or all idle ones.
  void sweep(bool everything = false) {
    if (std::vector<Buffer> idle = take_idle(everything); !idle.empty()) reclaimer_->drop(std::move(idle));
  }
  /// Frees all idle ones before it returns, on any thread.
  void free_idle_now() { take_idle(true); }

  /// Whether the buffer came from a pool, so that dropping it frees nothing.
  static bool is_pooled(const Buffer& buffer);
  /// In use or idle.
  [[nodiscard]] std::uint64_t bytes() const;

 private:
  struct SizeClass {
    std::vector<Buffer> idle;
    std::size_t untouched = 0;  // How many at its bottom have not been taken since the last sweep.
  };

  struct GiveBack;

  std::vector<Buffer> take_idle(bool everything);
  Buffer take(std::uint64_t block_size);
  void give_back(Buffer block);

  std::uint64_t target_;
  std::shared_ptr<Reclaimer> reclaimer_;
  mutable std::mutex mutex_;
  std::map<std::uint64_t, SizeClass> size_classes_;
  std::uint64_t total_ = 0;
  std::uint64_t idle_ = 0;
  std::uint64_t idle_after_sweep_ = 0;  // What the last sweep of everything could not free.
  TimePoint last_sweep_;
};

}  // namespace longarm::detail
