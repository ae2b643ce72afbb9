// Setting a completion queue up, and the events that reach it.
#include "fabric/verbs/completion_queue.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/invariant.hpp"
#include "base/log.hpp"
#include "base/thread_pool.hpp"

namespace longarm::fabric::verbs {
namespace {

/// Spreads the interrupts of several threads' queues.
int next_interrupt_vector(const ibv_context& context) {
  static std::atomic<unsigned> queues_made = 0;
  return static_cast<int>(queues_made++ % static_cast<unsigned>(std::max(context.num_comp_vectors, 1)));
}

}  // namespace

VerbsCompletionQueue::VerbsCompletionQueue(std::shared_ptr<VerbsDevice> device, std::uint32_t entries)
    : handles_(std::make_shared<QueueHandles>()) {
  lone_.request.sg_list = &lone_.buffer;
  lone_.request.num_sge = 1;
  ready_.reserve(polled_.size());  // The data path uses it too, for what completes just as the owner arms.
  handles_->device = device;
  ibv_context* context = device->context();
  {
    const ForkGuard guard;
    handles_->channel.reset(core.ibv_create_comp_channel(context));
    if (!handles_->channel) throw errno_error("create a completion channel");
    handles_->closed_in_children = ForeignDescriptor(handles_->channel->fd);
  }
  make_non_blocking(handles_->channel->fd);

  // A dead peer holds its probe's entry for seconds, and many may die at once: take more where the device has it.
  const auto most = static_cast<std::uint32_t>(device->capabilities().max_cqe);
  capacity_ = std::min(entries, most - std::max(most / 128, 16U));
  const std::uint32_t size = std::min(capacity_ + capacity_ / 4 + 16, most);
  handles_->cq.reset(core.ibv_create_cq(context, static_cast<int>(size), nullptr, handles_->channel.get(),
                                        next_interrupt_vector(*context)));
  if (!handles_->cq) throw queue_error(*context, fmt::format("a completion queue of {} entries", size), size * 128ULL);
  cq_ = handles_->cq.get();
  probes_.give_entries(static_cast<std::uint32_t>(cq_->cqe) - capacity_);

  device->adapter().subscribe(mailbox_, cq_);
  epoll_.add(handles_->channel->fd, EPOLLIN, handles_.get());
  epoll_.add(events_->fd(), EPOLLIN, events_.get());
  epoll_.add(mailbox_->wakeup().fd(), EPOLLIN, mailbox_.get());
  epoll_.add(probes_.fd(), EPOLLIN, &probes_);
}

VerbsCompletionQueue::~VerbsCompletionQueue() {
  LONGARM_INVARIANT(members_.all().empty());
  if (abandoned_.empty()) return;
  try {
    start_thread("longarm-close", [waiting = std::move(abandoned_)]() mutable { waiting.clear(); }).detach();
  } catch (const Error& error) {
    log(LogLevel::debug, "waited for abandoned connects: {}", error.what());
  }
}

QueueMember* MemberTable::look_up(std::uint32_t number) const {
  const auto found = by_number_.find(number);
  return found != by_number_.end() ? found->second : nullptr;
}

void VerbsCompletionQueue::make_room_for(std::uint32_t send_slots) {
  if (!failure_.empty()) fail(Errc::no_device, "cannot connect: {}", failure_);
  if (chain_.size() > send_slots) return;
  chain_.assign(send_slots + 1, Link{});
  for (Link& link : chain_) {
    link.request.wr_id = work_id(Purpose::part);
    link.request.sg_list = &link.buffer;
    if (&link != &chain_.back()) link.request.next = &(&link + 1)->request;
  }
}

Ticket VerbsCompletionQueue::enrol(QueueMember& member, std::uint32_t number) {
  drain();
  return members_.add(member, number);
}

void VerbsCompletionQueue::request_probe(Ticket ticket) {
  probes_.request_probe(ticket);
  backlog_ = true;
}

void VerbsCompletionQueue::service() {
  sleeping_ = false;
  std::array<epoll_event, 4> events{};
  for (const epoll_event& event : epoll_.wait(events, 0)) {
    if (event.data.ptr == handles_.get()) {
      take_completion_event();
    } else if (event.data.ptr == events_.get()) {
      take_connection_events();
    } else if (event.data.ptr == mailbox_.get()) {
      take_notices();
    } else {
      drain();  // An answer to a probe counts even if it has not been polled yet.
      probes_.run();
    }
  }
}

bool VerbsCompletionQueue::arm() {
  if (!notifying_ && failure_.empty()) {
    notifying_ = true;
    if (const int code = ibv_req_notify_cq(cq_, 0)) {
      break_down(fmt::format("the completion queue can't be armed: {}", describe_errno(code)));
    }
  }
  drain();  // What completed before the request raises no event.
  sleeping_ = ready_.empty() && !probes_.can_probe();
  return sleeping_;
}

void VerbsCompletionQueue::take_completion_event() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  if (core.ibv_get_cq_event(handles_->channel.get(), &queue, &unused) == 0) {
    core.ibv_ack_cq_events(queue, 1);
    notifying_ = false;
  } else if (errno != EAGAIN && errno != EINTR) {
    const std::string reason = describe_errno(errno);
    epoll_.remove(handles_->channel->fd);  // It would stay readable.
    break_down(fmt::format("the completion channel failed: {}", reason));
  }
}

void VerbsCompletionQueue::take_connection_events() {
  constexpr int most_at_once = 64;
  for (int taken = 0; taken < most_at_once; ++taken) {
    auto event = events_->next();
    if (!event) return;
    const auto ticket = reinterpret_cast<Ticket>(event->context);
    drain();  // What a peer sent before it left comes before `closed`.
    if (QueueMember* pair = members_.find(ticket)) {
      pair->on_event(std::move(*event));
    } else {
      abandoned_.erase(ticket);
    }
  }
}

void VerbsCompletionQueue::take_notices() {
  drain();
  for (const Notice& notice : mailbox_->take()) {
    QueueMember* pair = members_.find(notice.ticket);
    const auto event = static_cast<ibv_event_type>(notice.kind == Notice::Kind::connect_failed ? 0 : notice.code);
    if (notice.kind == Notice::Kind::removed) {
      break_down("the device was removed");
    } else if (notice.kind == Notice::Kind::queue_failed) {
      break_down(core.ibv_event_type_str(event));
    } else if (notice.kind == Notice::Kind::pair_failed) {
      if (pair != nullptr) pair->on_fault(core.ibv_event_type_str(event));
    } else if (pair != nullptr) {
      pair->on_connect_failed(notice.code);
    } else {
      abandoned_.erase(notice.ticket);
    }
  }
  throttle_.advance_all();
}

void VerbsCompletionQueue::break_down(const std::string& reason) {
  if (!failure_.empty()) return;
  failure_ = fmt::format("{}: {}", handles_->device->name(), reason);
  for (const auto& [number, pair] : members_.all()) pair->close(CloseReason::Cause::broken, failure_);
}

VerbsReceiveQueue::VerbsReceiveQueue(const VerbsCompletionQueue& completions, std::uint32_t depth)
    : handles_(std::make_shared<Handles>()) {
  handles_->completions = completions.handles();
  const VerbsDevice& device = *handles_->completions->device;
  ibv_srq_init_attr wanted{.srq_context = handles_->completions->cq.get(),
                           .attr = {.max_wr = depth, .max_sge = 1, .srq_limit = 0}};
  handles_->srq.reset(core.ibv_create_srq(device.domain(), &wanted));
  if (!handles_->srq) {
    throw queue_error(*device.context(), fmt::format("a shared receive queue of {} entries", depth), depth * 64ULL);
  }
}

}  // namespace longarm::fabric::verbs
