#pragma once

#include <map>

#include "memory/pin.hpp"

namespace longarm::detail {

/// What the clients of one Context share: fabrics, protection domains and pinned memory. Thread-safe.
class ContextCore {
 public:
  /// Pinned memory, or else the gap between pinned memory, around an address.
  struct Found {
    const std::byte* begin = nullptr;
    const std::byte* end = nullptr;
    std::shared_ptr<Pin> pin;
  };

  explicit ContextCore(const Limits& limits);

  [[nodiscard]] HelperThreads& helpers() const { return *helpers_; }
  /// Opens it on first use. Throws `no_device`.
  std::shared_ptr<fabric::Fabric> fabric(Transport transport);
  std::shared_ptr<memory::Domain> domain(Transport transport, const std::shared_ptr<fabric::Device>& device);
  void note(const fabric::Device& device, fabric::DeviceEvent event);
  [[nodiscard]] std::vector<DeviceStatus> status() const;

  Buffer allocate(std::size_t size);
  Buffer pin(Bytes memory);
  [[nodiscard]] Found find(const std::byte* address);
  /// Changes whenever memory is pinned, and so whenever a gap may have shrunk.
  [[nodiscard]] std::uint64_t edition() const { return edition_.load(std::memory_order_acquire); }

 private:
  struct Pinned {
    const std::byte* end = nullptr;
    std::weak_ptr<Pin> pin;
  };

  /// Returns the pin that covers the memory: `made`, unless it was pinned already.
  std::shared_ptr<Pin> enter(const std::shared_ptr<Pin>& made);
  Buffer register_everywhere(std::shared_ptr<Pin> pin, Bytes bytes) const;

  Limits limits_;
  std::shared_ptr<HelperThreads> helpers_ = std::make_shared<HelperThreads>();

  mutable std::mutex devices_mutex_;
  std::map<Transport, std::shared_ptr<fabric::Fabric>> fabrics_;
  std::optional<Error> no_rdma_;
  TimePoint look_for_rdma_again_;
  std::vector<std::shared_ptr<memory::Domain>> domains_;

  std::mutex pins_mutex_;
  std::map<const std::byte*, Pinned> pins_;  // By start. They never overlap; some have expired.
  std::size_t prune_at_ = 0;
  std::atomic<std::uint64_t> edition_ = 0;
};

}  // namespace longarm::detail
