#pragma once

#include <atomic>

#include "wire/reports.hpp"

namespace longarm::detail {

/// Totals that one thread adds to and any thread reads.
class Counters {
 public:
  void add(std::uint64_t ServerCounters::*counter, std::uint64_t amount = 1) {
    const std::atomic_ref total(totals_.*counter);
    total.store(total.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }
  void add_to(ServerCounters& sum) const {
    for (const auto counter : wire::counter_fields) {
      sum.*counter += std::atomic_ref(totals_.*counter).load(std::memory_order_relaxed);
    }
  }

 private:
  mutable ServerCounters totals_;
};

}  // namespace longarm::detail
