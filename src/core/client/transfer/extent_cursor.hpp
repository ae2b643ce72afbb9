#pragma once

#include "client/transfer/strided_runs.hpp"

namespace longarm::detail {

/// What is left of a transfer's extents, to be taken a few bytes at a time. It stays where it is made.
class ExtentCursor {
 public:
  ExtentCursor() = default;
  ExtentCursor(const ExtentCursor&) = delete;
  ExtentCursor& operator=(const ExtentCursor&) = delete;

  // It has either extents or runs.
  void add(const Extent& extent) {
    if (!extent.bytes.empty()) list_.push_back(extent);
    left_ += extent.bytes.size();
  }
  void set_runs(StridedRuns runs) {
    run_.emplace(runs_.emplace(std::move(runs)).begin());
    left_ = runs_->packed().size();
  }
  [[nodiscard]] const std::vector<Extent>& list() const { return list_; }
  [[nodiscard]] const std::optional<StridedRuns>& runs() const { return runs_; }

  [[nodiscard]] std::uint64_t bytes_left() const { return left_; }
  /// Unless none are left.
  [[nodiscard]] const Extent& front() const { return run_ ? **run_ : list_[index_]; }
  /// Adds parts of at most `room` bytes in all.
  void take(std::uint64_t room, std::vector<Extent>& parts) {
    constexpr std::size_t most_parts = 4096;
    while (room > 0 && left_ > 0 && parts.size() < most_parts) {
      const Extent& extent = front();
      const std::uint64_t length = std::min(room, extent.bytes.size() - taken_);
      parts.push_back({extent.offset + taken_, extent.bytes.subspan(taken_, length)});
      room -= length;
      left_ -= length;
      taken_ += length;
      if (taken_ == extent.bytes.size()) step();
    }
  }
  void skip_all() { left_ = 0; }

 private:
  void step() {
    taken_ = 0;
    if (run_) ++*run_;
    ++index_;
  }

  std::vector<Extent> list_;  // None is empty.
  std::optional<StridedRuns> runs_;
  std::optional<StridedRuns::Iterator> run_;
  std::size_t index_ = 0;
  std::uint64_t taken_ = 0;  // Of the front.
  std::uint64_t left_ = 0;
};

}  // namespace longarm::detail
