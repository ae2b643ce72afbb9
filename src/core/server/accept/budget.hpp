#pragma once
// How many clients a server can take, and the queues that they need: worked out once, at start-up.

#include "queues/shared_queues.hpp"

namespace longarm::detail {

struct Budget {
  /// Send slots of each connection.
  static constexpr std::uint32_t send_slots = 32;

  unsigned threads = 1;
  unsigned max_clients = 0;
  /// For each thread's `RecentBuffers`.
  std::uint64_t recent_bytes = 1_MiB;

  /// For each `SharedQueues`, the pool of credits beyond `wire::default_credits`, on a device whose queues are locked
  /// memory.
  std::uint32_t locked_deep_credits = 0;

  /// Throws `device_limit` or `host_limit` for what was asked for and can't be had.
  static Budget plan(const ServerOptions& options, const std::vector<std::shared_ptr<memory::Domain>>& domains);

  /// For a device that comes after the start. Throws `device_limit` unless it can take `max_clients`.
  void check_device(const memory::Domain& domain) const;

  /// The clients that one thread takes.
  [[nodiscard]] unsigned clients_per_thread() const { return (max_clients + threads - 1) / threads; }
  /// For each `SharedQueues`, the pool of credits up to `wire::default_credits`.
  [[nodiscard]] std::uint32_t ordinary_credits() const {
    return std::clamp(clients_per_thread() / 4, 2 * wire::default_credits, 1024U);
  }
  [[nodiscard]] queues::QueueSizes queue_sizes(const fabric::Capabilities& device) const;
};

}  // namespace longarm::detail
