#pragma once

#include <memory_resource>

#include "client/connect/device_queues.hpp"
#include "client/transfer/pin_cache.hpp"
#include "queues/channel.hpp"

namespace longarm::detail {

/// The keys under which one call lends its payloads to the server. Each key goes through one strict cycle:
/// set up, bound, sent, answered, invalidated. Only this invalidates it, and exactly once.
class PayloadKeys {
 public:
  struct Payload {
    ConstBytes bytes;
    PinLease* lease = nullptr;
  };

  explicit PayloadKeys(std::pmr::memory_resource& memory) : keys_(&memory) {}
  PayloadKeys(const PayloadKeys&) = delete;
  PayloadKeys& operator=(const PayloadKeys&) = delete;
  ~PayloadKeys() { release(); }

  /// Gets a key for each part of each payload that isn't empty. Returns false to wait for the pool.
  bool acquire(const Payload& input, const Payload& output, queues::Channel& channel, DeviceQueues& queues);
  /// Returns true once every bind is posted.
  bool bind(queues::Channel& channel);
  /// Straight after the call's message, on a device that takes offers: offers what the server READs first.
  void offer_input(queues::Channel& channel);
  /// Returns true once every invalidation, and the offer, is done.
  bool invalidate(queues::Channel& channel);
  /// Whether `invalidate` must come before `release`.
  [[nodiscard]] bool any_posted() const { return bound_ > 0 || last_batch_ != 0; }

  void describe(wire::CallRequest& request) const;

  /// If the output went to a staging block, copies that much of it to where the program wants it.
  void deliver(Bytes output) const;

  /// Frees the windows, whatever their state: for when the queue pair is about to be destroyed.
  void destroy_windows();
  /// Only when no window is bound.
  void release();

 private:
  struct LentKey {
    wire::Span span{};
    bool writable = false;
    KeyPool::Window window;  // None under a registration of the call's own.
    const fabric::Registration* parent = nullptr;
  };

  void lend(const Payload& payload, bool writable, DeviceQueues& queues);
  bool lend_by_staging(ConstBytes bytes, bool writable, StagingPool& staging);
  bool lend_by_windows(ConstBytes bytes, const memory::Keys& registered, bool writable);
  void lend_by_registration(const Payload& payload, bool writable, memory::Domain& domain);

  KeyPool* pool_ = nullptr;
  std::pmr::vector<LentKey> keys_;  // Those with windows come first, by the time that they are bound.
  std::array<std::optional<memory::Keys>, 2> registrations_;
  std::array<StagingBlock*, 2> staged_{};  // Like those: the input's, and the output's.
  bool complete_ = false;
  std::size_t windows_ = 0;
  std::size_t bound_ = 0;
  std::size_t invalidated_ = 0;
  std::uint64_t last_batch_ = 0;
};

}  // namespace longarm::detail
