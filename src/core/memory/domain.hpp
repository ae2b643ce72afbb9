#pragma once
// One device's protection domain, within its limits, and the memory that is registered in it.

#include <atomic>
#include <longarm/status.hpp>
#include <mutex>
#include <unordered_map>

#include "base/mapping.hpp"
#include "fabric/fabric.hpp"

namespace longarm::memory {

/// Counts one kind of device object against its limit. Thread-safe.
class ResourceCounter {
  struct Return {
    void operator()(ResourceCounter* share) const { --share->used_; }
  };

 public:
  /// Counts for as long as it lives.
  using Token = std::unique_ptr<ResourceCounter, Return>;

  ResourceCounter(const std::string& device, const char* limit_name, std::uint64_t limit)
      : device_(device), limit_name_(limit_name), limit_(limit) {}

  /// Null at the limit.
  Token try_take();
  /// Throws `device_limit`.
  Token take();
  [[nodiscard]] ResourceUse use() const { return {used_, limit_}; }

 private:
  const std::string& device_;
  const char* limit_name_;
  std::uint64_t limit_;
  std::atomic<std::uint64_t> used_ = 0;
};

class Domain;

/// The registrations that cover one stretch of memory in one domain, which outlives them.
class Keys {
 public:
  struct Segment {
    const std::byte* begin = nullptr;
    const std::byte* end = nullptr;
    std::uint32_t local_key = 0;
    std::uint32_t remote_key = 0;
    ResourceCounter::Token counted;
    std::unique_ptr<fabric::Registration> registration;
  };

  /// Splits on page boundaries at the device's limits. Throws `host_limit` or `device_limit`.
  Keys(Domain& domain, ConstBytes memory, fabric::Rights rights);
  Keys(Keys&&) noexcept = default;
  ~Keys();

  /// The piece that holds a byte of the memory.
  [[nodiscard]] const Segment& at(const std::byte* address) const {
    return address < pieces_.front().end ? pieces_.front() : search(address);
  }
  [[nodiscard]] const std::vector<Segment>& pieces() const { return pieces_; }
  /// Ends the registrations. Whoever still has the pieces finds keys that no longer work.
  void deregister();

 private:
  [[nodiscard, gnu::noinline]] const Segment& search(const std::byte* address) const;

  Domain& domain_;
  std::vector<Segment> pieces_;
};

/// Memory of its own, registered in one domain.
struct Slab {
  Slab(Domain& domain, std::size_t size, fabric::Rights rights)
      : memory(Mapping::anonymous(size)), keys(domain, memory.bytes(), rights) {}

  Mapping memory;
  Keys keys;
};

/// Thread-safe. Dropping it releases the device, even while memory that was registered in it lives on.
class Domain : public std::enable_shared_from_this<Domain> {
 public:
  Domain(std::shared_ptr<fabric::Fabric> fabric, std::shared_ptr<fabric::Device> device, Transport transport,
         const Limits& limits);
  /// Another protection domain on the same device. What it uses counts in `root`, against the same limits.
  explicit Domain(std::shared_ptr<Domain> root);

  /// Itself, unless it was made from another.
  [[nodiscard]] Domain& root() { return root_ ? *root_ : *this; }
  [[nodiscard]] fabric::Device& device() const { return *device_; }
  [[nodiscard]] const std::string& name() const { return device_->name(); }
  [[nodiscard]] Transport transport() const { return transport_; }
  /// The device's, lowered by the limits.
  [[nodiscard]] const fabric::Capabilities& capabilities() const { return capabilities_; }
  /// Never used for another domain, unlike its address.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }

  ResourceCounter& queue_pairs() { return root().queue_pairs_; }
  ResourceCounter& windows() { return root().windows_; }
  ResourceCounter& completion_queues() { return root().completion_queues_; }
  ResourceCounter& receive_queues() { return root().receive_queues_; }

  /// Logs a device's event and keeps its state.
  void note(fabric::DeviceEvent event);
  [[nodiscard]] DeviceStatus status() const;
  /// Keeps the outcome of the latest try at registering GPU memory: why it failed, or nothing.
  void note_gpu_trial(std::string obstacle);
  [[nodiscard]] std::string gpu_way() const;

  /// The domain holds pinned memory's keys, under an identity that the memory chooses.
  const Keys* find_keys(const void* identity);
  const Keys& keep_keys(const void* identity, Keys keys);
  void drop_keys(const void* identity);
  /// The same while other threads may be looking at them.
  void retire_keys(const void* identity);

 private:
  friend class Keys;

  std::shared_ptr<Domain> root_;
  std::shared_ptr<fabric::Fabric> fabric_;
  std::shared_ptr<fabric::Device> device_;
  Transport transport_;
  fabric::Capabilities capabilities_;
  std::uint64_t serial_;
  ResourceCounter queue_pairs_;
  ResourceCounter registrations_;
  ResourceCounter windows_;
  ResourceCounter completion_queues_;
  ResourceCounter receive_queues_;
  std::atomic<bool> up_ = true;
  std::atomic<std::uint64_t> registered_bytes_ = 0;
  std::atomic<std::uint64_t> registrations_made_ = 0;
  mutable std::mutex mutex_;
  std::optional<std::string> gpu_obstacle_;
  std::unordered_map<const void*, Keys> kept_;
  std::vector<decltype(kept_)::node_type> retired_;
};

}  // namespace longarm::memory
