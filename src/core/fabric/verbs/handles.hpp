#pragma once
// Owners for the objects of libibverbs and librdmacm.

#include <longarm/bytes.hpp>
#include <longarm/error.hpp>
#include <memory>
#include <optional>
#include <vector>

#include "base/fork.hpp"
#include "fabric/verbs/rdma_core.hpp"

namespace longarm::fabric::verbs {

/// `result` is an errno, or -1 with `errno` set.
void log_failed_teardown(int result) noexcept;

/// `Destroy` is a member of `RdmaCore`.
template <auto Destroy>
struct Destroyer {
  void operator()(auto* object) const noexcept {
    if (const int result = (core.*Destroy)(object)) log_failed_teardown(result);
  }
};

template <class T, auto Destroy>
using Owned = std::unique_ptr<T, Destroyer<Destroy>>;

using OwnedDomain = Owned<ibv_pd, &RdmaCore::ibv_dealloc_pd>;
using OwnedCq = Owned<ibv_cq, &RdmaCore::ibv_destroy_cq>;
using OwnedQp = Owned<ibv_qp, &RdmaCore::ibv_destroy_qp>;

void make_non_blocking(int fd);

/// For a queue that could not be created, by `errno`. Cards lock their queues' memory: about `bytes` of it.
[[nodiscard]] Error queue_error(const ibv_context& context, std::string_view what, std::uint64_t bytes);

/// A copy of an event of the connection manager. The original is acknowledged, so its id may be destroyed.
struct CmEvent {
  rdma_cm_event_type type{};
  int status = 0;
  rdma_cm_id* id = nullptr;  ///< Valid for a connection request, whose receiver owns it.
  void* context = nullptr;   ///< The id's; for a connection request, the listener's.
  std::uint8_t initiator_depth = 0;
  std::uint8_t responder_depth = 0;
  std::vector<std::byte> data{};
};

class EventChannel {
 public:
  EventChannel();
  [[nodiscard]] rdma_event_channel* get() const { return channel_.get(); }
  [[nodiscard]] int fd() const { return channel_->fd; }
  /// Never blocks.
  [[nodiscard]] std::optional<CmEvent> next() const;

 private:
  ForeignDescriptor closed_in_children_;
  std::unique_ptr<rdma_event_channel, decltype(&rdma_destroy_event_channel)> channel_;
};

/// An id of the connection manager, which keeps its channel open.
class CmId {
 public:
  CmId() = default;
  explicit CmId(std::shared_ptr<EventChannel> channel, rdma_port_space space = RDMA_PS_TCP);
  CmId(std::shared_ptr<EventChannel> channel, rdma_cm_id* adopted) : channel_(std::move(channel)), id_(adopted) {}
  CmId(CmId&&) noexcept = default;
  CmId& operator=(CmId&& other) noexcept {
    id_ = std::move(other.id_);  // First, while its channel is still open.
    channel_ = std::move(other.channel_);
    return *this;
  }

  [[nodiscard]] rdma_cm_id* get() const { return id_.get(); }
  rdma_cm_id* operator->() const { return id_.get(); }
  explicit operator bool() const { return id_ != nullptr; }

  /// Its events, those that are waiting included, go to `channel` from now on.
  void move_to(std::shared_ptr<EventChannel> channel);

 private:
  std::shared_ptr<EventChannel> channel_;
  Owned<rdma_cm_id, &RdmaCore::rdma_destroy_id> id_;
};

inline bool is_iwarp(const ibv_context& context) { return context.device->transport_type == IBV_TRANSPORT_IWARP; }
bool is_soft_iwarp(ibv_context* context);

}  // namespace longarm::fabric::verbs
