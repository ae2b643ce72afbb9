#pragma once

#include <atomic>
#include <memory>

#include "gil.hpp"

namespace longarm::python {

/// Where a helper thread leaves its counts of bytes, for Python to look at.
class Progress {
 public:
  [[nodiscard]] auto recorder() const {
    return [counts = counts_](std::uint64_t done, std::uint64_t total) {
      counts->total = total;
      counts->done = done;
    };
  }
  [[nodiscard]] nb::tuple counts() const { return nb::make_tuple(counts_->done.load(), counts_->total.load()); }

 private:
  struct Counts {
    std::atomic<std::uint64_t> done;
    std::atomic<std::uint64_t> total;
  };
  std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
};

}  // namespace longarm::python
