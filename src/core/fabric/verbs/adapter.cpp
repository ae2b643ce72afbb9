#include "fabric/verbs/adapter.hpp"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <map>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "base/log.hpp"
#include "base/thread_pool.hpp"

namespace longarm::fabric::verbs {
namespace {

constexpr unsigned no_generation = ~0U;
std::atomic<unsigned> generation_that_opened = no_generation;

/// Soft-iWARP's provider takes one offset of its device file, 576 KiB, for "invalid". The kernel hands it out like any
/// other, and then no queue can be created. A first queue of 1 MiB, which nobody uses, covers it.
OwnedCq cover_invalid_offset(ibv_context* context) {
  if (!is_soft_iwarp(context)) return nullptr;
  OwnedCq cover(core.ibv_create_cq(context, 32768, nullptr, nullptr, 0));
  if (!cover) throw queue_error(*context, "a completion queue", 0);
  return cover;
}

}  // namespace

void Mailbox::post(const Notice& notice) {
  const std::lock_guard lock(mutex_);
  notices_.push_back(notice);
  wakeup_.signal();
}

std::vector<Notice> Mailbox::take() {
  const std::lock_guard lock(mutex_);
  wakeup_.clear();
  return std::exchange(notices_, {});
}

std::shared_ptr<Adapter> Adapter::of(rdma_cm_id& bound) {
  struct Known {
    std::mutex mutex;
    std::map<ibv_context*, std::weak_ptr<Adapter>> adapters;
  };
  static Known& known = *new Known;  // Never destroyed: servers may still run while the process exits.
  const std::lock_guard lock(known.mutex);
  generation_that_opened = fork_generation();
  std::erase_if(known.adapters, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Adapter>& entry = known.adapters[bound.verbs];
  if (auto adapter = entry.lock()) return adapter;
  auto adapter = make_process_owned<Adapter>(bound.verbs, SocketAddress(rdma_get_local_addr(&bound)));
  start_thread("longarm-device", [adapter] { adapter->watch(); }).detach();
  entry = adapter;
  return adapter;
}

bool Adapter::inherited() {
  const unsigned opener = generation_that_opened;
  return opener != no_generation && opener != fork_generation();
}

// The sentinel's port is in the datagram space, where it can't be in a listener's way.
Adapter::Adapter(ibv_context* context, const SocketAddress& local)
    : context_(context),
      closed_in_children_{ForeignDescriptor(context->cmd_fd), ForeignDescriptor(context->async_fd)},
      events_(std::make_shared<EventChannel>()),
      sentinel_(events_, RDMA_PS_UDP) {
  const SocketAddress any_port = local.with_port(0);
  if (core.rdma_bind_addr(sentinel_.get(), const_cast<sockaddr*>(any_port.get())) != 0 || sentinel_->verbs != context) {
    fail(Errc::no_device, "RDMA device {} no longer has the address {}", context->device->name, local.host());
  }
  make_non_blocking(context_->async_fd);
  const std::string file = fmt::format("{}/ibdev", context_->device->dev_path);
  sysfs_file_ = Descriptor(check(::open(file.c_str(), O_RDONLY | O_CLOEXEC), "open " + file));
  offset_guard_ = cover_invalid_offset(context_);
}

Adapter::~Adapter() {
  offset_guard_.reset();
  if (removed_) release_device_files();
}

void Adapter::subscribe(const std::shared_ptr<Mailbox>& mailbox, const ibv_cq* queue) {
  const std::lock_guard lock(mutex_);
  std::erase_if(subscribers_, [](const Subscriber& subscriber) { return subscriber.mailbox.expired(); });
  subscribers_.push_back({mailbox, queue});
  if (removed_) mailbox->post({.kind = Notice::Kind::removed, .adapter = this});
}

// If ib_uverbs was loaded after rdma_cm, the kernel waits for a software device to be closed before it sends any event.
bool Adapter::left_sysfs() const {
  char first = 0;
  return pread(sysfs_file_.get(), &first, 1, 0) < 0 && errno == ENODEV;
}

void Adapter::watch() noexcept {
  constexpr int check_every_ms = 1000;
  std::array<pollfd, 2> watched{{{events_->fd(), POLLIN, 0}, {context_->async_fd, POLLIN, 0}}};
  try {
    while (!removed_) {
      if (::poll(watched.data(), watched.size(), check_every_ms) < 0) {
        if (errno == EINTR) continue;
        throw errno_error("wait for events");
      }
      if (left_sysfs()) return announce_removal();
      if (watched[1].revents != 0) take_device_events();
      if (watched[0].revents == 0) continue;
      if (const auto event = events_->next(); event && event->type == RDMA_CM_EVENT_DEVICE_REMOVAL) announce_removal();
    }
  } catch (const std::exception& error) {
    log(LogLevel::error, "no longer watching RDMA device {}: {}", context_->device->name, error.what());
  }
}

void Adapter::take_device_events() {
  ibv_async_event event{};
  while (core.ibv_get_async_event(context_, &event) == 0) {
    const std::unique_ptr<ibv_async_event, decltype(&ibv_ack_async_event)> acknowledged(&event,
                                                                                        core.ibv_ack_async_event);
    pass_on(event);
  }
  if (errno == EIO) {
    announce_removal();
  } else if (errno != EAGAIN && errno != EINTR) {
    throw errno_error("read a device event");
  }
}

// The program may have queues of its own on this context, so what an event points to is compared, never followed.
void Adapter::pass_on(const ibv_async_event& event) {
  using enum Notice::Kind;
  const int type = event.event_type;
  switch (event.event_type) {
    case IBV_EVENT_PORT_ERR:
      return tell(nullptr, {.kind = port_down, .adapter = this, .code = event.element.port_num});
    case IBV_EVENT_PORT_ACTIVE:
      return tell(nullptr, {.kind = port_up, .adapter = this, .code = event.element.port_num});
    case IBV_EVENT_DEVICE_FATAL:
      return announce_removal();
    case IBV_EVENT_CQ_ERR:
      return tell(event.element.cq, {.kind = queue_failed, .code = type});
    case IBV_EVENT_SRQ_ERR:
      if (const void* queue = event.element.srq->srq_context) tell(queue, {.kind = queue_failed, .code = type});
      return;
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
      if (const ibv_qp* pair = event.element.qp; pair->send_cq != nullptr) {
        tell(pair->send_cq, {.kind = pair_failed, .ticket = reinterpret_cast<Ticket>(pair->qp_context), .code = type});
      }
      return;
    default:
      return;
  }
}

void Adapter::tell(const void* queue, const Notice& notice) {
  const std::lock_guard lock(mutex_);
  for (const Subscriber& subscriber : subscribers_) {
    if (subscriber.queue != queue && notice.kind != Notice::Kind::removed) continue;
    if (const auto mailbox = subscriber.mailbox.lock()) mailbox->post(notice);
  }
}

void Adapter::announce_removal() {
  if (!removed_.exchange(true)) tell(nullptr, {.kind = Notice::Kind::removed, .adapter = this});
}

// A driver that can't take a context away waits until its files are closed. librdmacm closes them only when it next
// lists the devices, which opens all the others, and never if none is left. So put /dev/null in their place.
void Adapter::release_device_files() const noexcept {
  const Descriptor nothing(::open("/dev/null", O_RDONLY | O_CLOEXEC));
  for (const int fd : {context_->async_fd, context_->cmd_fd}) {
    if (!nothing || dup3(nothing.get(), fd, O_CLOEXEC) < 0) {
      log(LogLevel::error, "cannot release removed RDMA device {}: errno {}", context_->device->name, errno);
    }
  }
}

}  // namespace longarm::fabric::verbs
