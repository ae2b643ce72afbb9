#pragma once

#include "client/request/key_pool.hpp"
#include "memory/staging.hpp"

namespace longarm::detail {

/// What all of one client's connections through one device share.
struct DeviceQueues {
  DeviceQueues(loop::EventLoop& loop, const std::shared_ptr<memory::Domain>& domain, unsigned max_keys)
      : size(size_for(domain->capabilities())),
        shared_queues(loop, domain, size),
        keys(shared_queues, max_keys),
        small_staging(*domain, {.block_size = 4_KiB, .blocks_per_slab = 16, .most_blocks = 256}),
        large_staging(*domain, {.block_size = 256_KiB, .blocks_per_slab = 1, .most_blocks = 16}),
        call_staging(*domain, {.block_size = 32_KiB, .blocks_per_slab = 2, .most_blocks = 32}) {}

  static queues::QueueSizes size_for(const fabric::Capabilities& device) {
    // A card's queue is locked memory. But without a shared receive queue, even idle connections take entries.
    const std::uint64_t wanted = !device.preallocates_queues ? 1U << 22U : device.max_srq > 0 ? 8192 : 32767;
    const std::uint64_t entries = std::min(wanted, device.max_cqe);
    const std::uint32_t receives = queues::QueueSizes::most_receives(device, entries) * 2 / 3;
    const std::uint32_t spare = queues::QueueSizes::spare_among(receives);
    const std::uint32_t replacements = device.loses_receives ? std::min(receives / 8, 256U) : 0;
    return {.entries = static_cast<std::uint32_t>(entries),
            .receives = std::min(receives - spare - replacements, 65536U),
            .spare = spare,
            .replacements = replacements,
            .send_buffers = 256};
  }

  queues::QueueSizes size;
  queues::SharedQueues shared_queues;
  KeyPool keys;
  StagingPool small_staging;
  StagingPool large_staging;
  StagingPool call_staging;  ///< Apart from the others, because a slow call holds its blocks for long.
};

}  // namespace longarm::detail
