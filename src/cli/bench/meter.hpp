#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "base/clock.hpp"

namespace longarm::cli {

/// Times a benchmark's operations in fixed memory. Reading the clock can cost more than an operation,
/// so it times one in every `stride()`, and keeps the samples some tens of microseconds apart.
class Meter {
 public:
  explicit Meter(std::chrono::milliseconds length) : deadline_(deadline_after(start_, length)) {}

  /// False once a sample has begun after the deadline.
  [[nodiscard]] bool running() const { return last_sample_ < deadline_; }
  [[nodiscard]] std::uint32_t stride() const { return stride_; }
  [[nodiscard]] std::chrono::nanoseconds elapsed() const { return Clock::now() - start_; }

  TimePoint begin_sample() {
    using namespace std::chrono_literals;
    const TimePoint now = Clock::now();
    // Odd, so that the samples don't keep falling on the same place in a batch.
    if (now - last_sample_ < 20us && stride_ < longest_stride) stride_ = stride_ * 2 + 1;
    if (now - last_sample_ > 80us && stride_ > 1) stride_ /= 2;
    return last_sample_ = now;
  }

  /// `weight` is the stride at which it began: the operations that the sample stands for.
  void end_sample(TimePoint began, std::uint32_t weight) {
    const auto nanoseconds = static_cast<std::uint64_t>((Clock::now() - began).count());
    const unsigned shift =
        std::max<unsigned>(static_cast<unsigned>(std::bit_width(nanoseconds)), precision) - precision;
    counts_[(shift << precision) + (nanoseconds >> shift)] += weight;
    total_ += weight;
  }

  /// To within 1%.
  [[nodiscard]] double percentile_us(unsigned percent) const {
    std::uint64_t seen = 0;
    for (std::uint64_t index = 0; index < counts_.size(); ++index) {
      seen += counts_[index];
      if (seen * 100 >= total_ * percent) {
        return static_cast<double>(index % (1U << precision) << (index >> precision)) / 1000;
      }
    }
    return 0;
  }

 private:
  static constexpr unsigned precision = 8;  // Leading bits of a time that choose its count.
  static constexpr std::uint32_t longest_stride = 4095;

  TimePoint start_ = Clock::now();
  TimePoint deadline_;
  TimePoint last_sample_ = start_;
  std::uint32_t stride_ = 1;
  std::uint64_t total_ = 0;
  std::array<std::uint64_t, 64U << precision> counts_{};
};

}  // namespace longarm::cli
