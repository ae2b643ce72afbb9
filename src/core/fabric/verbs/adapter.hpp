#pragma once
// What all users of one device in this process share: librdmacm's one context, and its asynchronous events.

#include <array>
#include <atomic>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/socket_address.hpp"
#include "fabric/verbs/handles.hpp"

namespace longarm::fabric::verbs {

class Adapter;

/// Names a queue pair for good: its number, which devices reuse, in the low half, and a count in the high half.
using Ticket = std::uint64_t;

/// An event that another thread has taken on behalf of its receiver.
struct Notice {
  enum class Kind : std::uint8_t { port_down, port_up, removed, queue_failed, pair_failed, connect_failed };
  Kind kind{};
  const Adapter* adapter = nullptr;
  Ticket ticket = 0;
  int code = 0;  ///< The port, the `ibv_event_type` of a failure, or the errno of a connect.
};

/// Thread-safe.
class Mailbox {
 public:
  [[nodiscard]] const Wakeup& wakeup() const { return wakeup_; }
  void post(const Notice& notice);
  std::vector<Notice> take();

 private:
  Wakeup wakeup_;
  std::mutex mutex_;
  std::vector<Notice> notices_;
};

/// A context has one stream of events, and destroying a queue waits until its events have been acknowledged.
/// So a thread of the adapter's own sleeps on that stream, and passes each event to those whom it concerns.
/// librdmacm keeps a context open for good, so that thread keeps the adapter until the device is removed.
class Adapter {
 public:
  /// The adapter of the device that `bound` is bound to.
  static std::shared_ptr<Adapter> of(rdma_cm_id& bound);
  /// True in a child that was forked after its parent had opened a device: librdmacm would give it the parent's.
  static bool inherited();

  Adapter(ibv_context* context, const SocketAddress& local);
  Adapter(const Adapter&) = delete;
  Adapter& operator=(const Adapter&) = delete;
  ~Adapter();

  [[nodiscard]] ibv_context* context() const { return context_; }
  [[nodiscard]] bool removed() const { return removed_; }

  /// For as long as it lives, `mailbox` hears of removal, and of the failures of `queue` and of what completes there.
  /// With no queue, it hears of the ports instead.
  void subscribe(const std::shared_ptr<Mailbox>& mailbox, const ibv_cq* queue);

 private:
  struct Subscriber {
    std::weak_ptr<Mailbox> mailbox;
    const ibv_cq* queue;
  };

  void watch() noexcept;
  [[nodiscard]] bool left_sysfs() const;
  void take_device_events();
  void pass_on(const ibv_async_event& event);
  void tell(const void* queue, const Notice& notice);
  void announce_removal();
  void release_device_files() const noexcept;

  ibv_context* context_;
  std::array<ForeignDescriptor, 2> closed_in_children_;
  std::shared_ptr<EventChannel> events_;
  /// An id that is bound to the device hears of its removal, and keeps librdmacm from closing the context.
  CmId sentinel_;
  Descriptor sysfs_file_;
  OwnedCq offset_guard_;
  std::mutex mutex_;
  std::vector<Subscriber> subscribers_;
  std::atomic<bool> removed_ = false;
};

}  // namespace longarm::fabric::verbs
