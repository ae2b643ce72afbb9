#pragma once

#include <array>
#include <iterator>
#include <longarm/remote_region.hpp>

#include "client/open_region.hpp"

namespace longarm::detail {

/// The runs of a strided transfer, as a range of extents in the order that they are packed. It keeps no list of them.
class StridedRuns {
 public:
  class Iterator {
   public:
    const Extent& operator*() const { return run_; }
    Iterator& operator++() {
      run_.bytes = {run_.bytes.data() + run_.bytes.size(), run_.bytes.size()};
      run_.offset += runs_.row_.stride;
      if (++index_ == row_end_) start_row();
      return *this;
    }
    bool operator==(std::default_sentinel_t) const { return index_ == runs_.size_; }

   private:
    friend class StridedRuns;
    explicit Iterator(const StridedRuns& runs) : runs_(runs), run_(runs.first_), row_end_(runs.row_.count) {}
    void start_row();

    const StridedRuns& runs_;
    Extent run_;
    std::uint64_t index_ = 0;
    std::uint64_t row_end_;
  };

  /// Checks every run against the region, and joins those that adjoin. Throws `invalid_argument` or `out_of_range`.
  StridedRuns(const OpenRegion& region, std::uint64_t offset, std::span<const Stride> dimensions, Bytes packed);

  [[nodiscard]] Bytes packed() const { return {first_.bytes.data(), first_.bytes.size() * size_}; }
  [[nodiscard]] Iterator begin() const { return Iterator(*this); }
  [[nodiscard]] static std::default_sentinel_t end() { return {}; }

 private:
  [[nodiscard]] std::span<const Stride> dimensions() const {
    return many_.empty() ? std::span(few_).first(rank_) : std::span(many_);
  }

  // The dimensions that are left after joining. Only an unusual number of them allocates.
  std::array<Stride, 4> few_{};
  std::vector<Stride> many_;
  std::size_t rank_ = 0;
  Stride row_{.count = 1};  // The innermost dimension.
  Extent first_;
  std::size_t size_ = 0;
};

}  // namespace longarm::detail
