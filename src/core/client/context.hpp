#pragma once

#include <map>

#include "memory/pin_table.hpp"

namespace longarm::detail {

/// What the clients of one Context share: fabrics, protection domains and pinned memory. Thread-safe.
class ContextCore {
 public:
  explicit ContextCore(const Limits& limits);

  [[nodiscard]] ThreadPool& helpers() const { return *helpers_; }
  /// For large `local` copies and `Client::async_run`, which must not hold up look-ups and connects.
  ThreadPool& copiers() { return copiers_; }
  /// Throws `invalid_argument` in a forked child.
  void check_process() const;
  /// Opens it on first use. Throws `no_device`.
  std::shared_ptr<fabric::Fabric> fabric(Transport transport);
  std::shared_ptr<memory::Domain> domain(Transport transport, const std::shared_ptr<fabric::Device>& device);
  void note(const fabric::Device& device, fabric::DeviceEvent event);
  [[nodiscard]] std::vector<DeviceStatus> status() const;

  Buffer allocate(std::size_t size);
  Buffer pin(Bytes memory, std::shared_ptr<const void> owner);
  /// Among this context's pins, and the buffers of the process's servers.
  [[nodiscard]] PinTable::Found find(const std::byte* address);
  [[nodiscard]] std::uint64_t edition() const { return pins_.edition() + server_buffers_.edition(); }

 private:
  Buffer register_everywhere(std::shared_ptr<Pin> pin, Bytes bytes) const;

  Limits limits_;
  std::shared_ptr<ThreadPool> helpers_ = std::make_shared<ThreadPool>();

  mutable std::mutex devices_mutex_;
  std::map<Transport, std::shared_ptr<fabric::Fabric>> fabrics_;
  std::optional<Error> no_rdma_;
  TimePoint look_for_rdma_again_;
  std::vector<std::shared_ptr<memory::Domain>> domains_;

  ThreadPool copiers_{"longarm-copy"};
  const unsigned born_ = fork_generation();
  PinTable pins_;
  PinTable& server_buffers_ = PinTable::server_buffers();
};

}  // namespace longarm::detail
