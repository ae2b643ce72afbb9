#include "client/transfer/strided_runs.hpp"

namespace longarm::detail {

StridedRuns::StridedRuns(const OpenRegion& region, std::uint64_t offset, std::span<const Stride> dimensions,
                         Bytes packed) {
  std::uint64_t runs = 1;
  std::uint64_t reach = 0;
  bool overflow = false;
  for (const auto& [count, stride] : dimensions) {
    std::uint64_t span = 0;
    if (__builtin_mul_overflow(runs, count, &runs))
      fail(Errc::invalid_argument, "a strided transfer has too many runs");
    overflow |=
        count > 0 && (__builtin_mul_overflow(count - 1, stride, &span) || __builtin_add_overflow(reach, span, &reach));
  }
  if (overflow) fail(Errc::out_of_range, "a strided transfer's counts and strides reach past any region");
  if (runs == 0 ? !packed.empty() : packed.size() % runs != 0) {
    fail(Errc::invalid_argument, "a strided transfer has {} runs, which don't divide its {} bytes evenly", runs,
         packed.size());
  }
  if (packed.empty()) return;
  size_ = runs;
  first_ = {offset, packed.first(packed.size() / runs)};

  region.check(offset, reach);
  region.check(offset + reach, first_.bytes.size());

  for (; !dimensions.empty(); dimensions = dimensions.first(dimensions.size() - 1)) {
    const auto [count, stride] = dimensions.back();
    if (count != 1 && stride != first_.bytes.size()) break;
    first_.bytes = packed.first(first_.bytes.size() * count);
    size_ /= count;
  }
  if (!dimensions.empty()) row_ = dimensions.back();
  rank_ = dimensions.size();
  if (rank_ <= few_.size()) {
    std::copy(dimensions.begin(), dimensions.end(), few_.begin());
  } else {
    many_.assign(dimensions.begin(), dimensions.end());
  }
}

void StridedRuns::Iterator::start_row() {
  row_end_ += runs_.row_.count;
  run_.offset = runs_.first_.offset;
  std::uint64_t steps = index_;
  const std::span<const Stride> dimensions = runs_.dimensions();
  for (auto dimension = dimensions.rbegin(); dimension != dimensions.rend(); ++dimension) {
    run_.offset += steps % dimension->count * dimension->stride;
    steps /= dimension->count;
  }
}

}  // namespace longarm::detail
