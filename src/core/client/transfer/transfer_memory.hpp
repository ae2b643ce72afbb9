#pragma once

#include <memory_resource>

#include "client/transfer/pin_cache.hpp"
#include "client/transfer/transfer_plan.hpp"

namespace longarm::detail {

/// What a client's transfers and calls reuse, so that starting one takes no lock and no allocation.
struct TransferMemory {
  TransferMemory(Scheduler& scheduler, ContextCore& context) : pins(scheduler, context) {}

  PinCache pins;
  TransferPlans plans;
  std::pmr::unsynchronized_pool_resource short_lists;
};

}  // namespace longarm::detail
