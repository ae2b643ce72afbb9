#include "fabric/verbs/handles.hpp"

#include <fcntl.h>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"

namespace longarm::fabric::verbs {

void log_failed_teardown(int result) noexcept {
  const int number = result < 0 ? errno : result;
  // EIO says that the device is gone, and has taken the object with it.
  log(number == EIO ? LogLevel::debug : LogLevel::error, "cannot free an RDMA object: errno {}", number);
}

bool is_soft_iwarp(ibv_context* context) {
  constexpr std::uint32_t its_vendor = 0x626d74;
  ibv_device_attr device{};
  return is_iwarp(*context) && core.ibv_query_device(context, &device) == 0 && device.vendor_id == its_vendor;
}

void make_non_blocking(int fd) {
  const int flags = check(fcntl(fd, F_GETFL), "read a descriptor's flags");
  check(fcntl(fd, F_SETFL, flags | O_NONBLOCK), "make a descriptor non-blocking");
}

Error queue_error(const ibv_context& context, std::string_view what, std::uint64_t bytes) {
  const int number = errno;
  const std::string action = fmt::format("create {} on {}", what, context.device->name);
  if (number == ENOMEM || number == EPERM) {
    const auto limit = locked_memory_limit();
    if (limit && locked_memory_in_use() + bytes > *limit) {
      return make_error(Errc::host_limit, "cannot {}: {}", action, explain_locked_memory(bytes));
    }
  }
  if (number == ENOMEM || number == EINVAL || number == EAGAIN) {
    return make_error(Errc::device_limit,
                      "cannot {}: {}; see what holds the device with `rdma resource`, or use fewer clients or threads",
                      action, describe_errno(number));
  }
  return errno_error(action, number);
}

EventChannel::EventChannel() : channel_(nullptr, core.rdma_destroy_event_channel) {
  const ForkGuard guard;
  channel_.reset(core.rdma_create_event_channel());
  if (!channel_) throw errno_error("open the RDMA connection manager");
  closed_in_children_ = ForeignDescriptor(fd());
  make_non_blocking(fd());
}

std::optional<CmEvent> EventChannel::next() const {
  rdma_cm_event* raw = nullptr;
  if (core.rdma_get_cm_event(get(), &raw) != 0) {
    if (errno == EAGAIN || errno == EINTR) return std::nullopt;
    throw errno_error("read an event of the RDMA connection manager");
  }
  const Owned<rdma_cm_event, &RdmaCore::rdma_ack_cm_event> event(raw);
  const rdma_conn_param& offer = event->param.conn;
  const ConstBytes data(offer.private_data, offer.private_data != nullptr ? offer.private_data_len : 0);
  return CmEvent{.type = event->event,
                 .status = event->status,
                 .id = event->id,
                 .context = event->id->context,
                 .initiator_depth = offer.initiator_depth,
                 .responder_depth = offer.responder_resources,
                 .data = {data.begin(), data.end()}};
}

CmId::CmId(std::shared_ptr<EventChannel> channel, rdma_port_space space) : channel_(std::move(channel)) {
  rdma_cm_id* id = nullptr;
  check(core.rdma_create_id(channel_->get(), &id, nullptr, space), "create an RDMA connection id");
  id_.reset(id);
}

void CmId::move_to(std::shared_ptr<EventChannel> channel) {
  check(core.rdma_migrate_id(get(), channel->get()), "hand an RDMA connection to its thread");
  channel_ = std::move(channel);
}

}  // namespace longarm::fabric::verbs
