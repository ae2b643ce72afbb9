#include "queues/shared_queues.hpp"

#include "base/log.hpp"
#include "queues/channel.hpp"

namespace longarm::queues {

std::uint32_t QueueSizes::most_receives(const fabric::Capabilities& device, std::uint64_t entries) {
  // A quarter is for sends and for the fabric's probes.
  std::uint64_t most = entries - std::max<std::uint64_t>(entries / 4, std::min<std::uint64_t>(entries, 16));
  if (device.max_srq > 0) {
    most = std::min(most, device.max_srq_wr - std::min<std::uint64_t>(device.max_srq_wr, SharedReceives::slack));
  }
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(most, 1U << 30U));
}

SharedQueues::SharedQueues(loop::EventLoop& loop, std::shared_ptr<memory::Domain> domain, const QueueSizes& size)
    : loop_(loop),
      domain_(std::move(domain)),
      size_(size),
      buffers_(*domain_),
      counted_(domain_->completion_queues().take()),
      completions_(domain_->device().create_completion_queue(size.entries)),
      watch_(loop, completions_->fd(), [this] { service(); }),
      free_send_buffers_(size.send_buffers) {
  const std::uint32_t receives = size.receives + size.spare + size.replacements;
  if (completions_->capacity() < receives + 1 + fabric::batch_overhead) {
    fail(Errc::device_limit, "a completion queue of {} entries on {} can't hold {} receives and a send (max_cqe)",
         size.entries, domain_->name(), receives);
  }
  free_entries_ = completions_->capacity() - receives;
  if (const ResourceUse queues = domain_->receive_queues().use(); queues.used < queues.limit) {
    shared_receives_.emplace(*domain_, *completions_, buffers_, receives, size.replacements);
  }
  if (size.prefilled) {
    buffers_.reserve(receives + size.spare + size.send_buffers);
    refill();
  }
  loop_.add(*this);
}

SharedQueues::~SharedQueues() { loop_.remove(*this); }

bool SharedQueues::poll() {
  std::size_t count = 0;
  try {
    count = completions_->poll(polled_);
    if (count == 1 && polled_.front().kind == fabric::Completion::Kind::batch) {  // The answer to a lone transfer.
      static_cast<Channel*>(polled_.front().owner)->batch_done();
    } else if (count > 0) {
      dispatch_all(count);
    }
    // Receives go back before the replies that return their credits go out.
    if (refill_due_) refill();
  } catch (const std::exception& error) {
    break_channels(error.what());
  }
  // A thread that is too busy to sleep renews its receive queue between clients too.
  if (count == 0 && channels_.empty() && shared_receives_ && shared_receives_->in_doubt()) arm();
  if (!has_work()) return count > 0 || completions_->was_busy();
  pump();
  return true;
}

void SharedQueues::dispatch_all(std::size_t count) {
  for (const fabric::Completion& completion : std::span(polled_.data(), count)) dispatch(completion);
}

void SharedQueues::dispatch(const fabric::Completion& completion) {
  using Kind = fabric::Completion::Kind;
  auto* const channel = static_cast<Channel*>(completion.owner);
  if (completion.kind == Kind::batch) return channel->batch_done();
  if (completion.kind == Kind::established) return channel->established();
  if (completion.kind == Kind::closed) return channel->closed();

  MessageBuffer& buffer = buffers_[completion.receive_id];
  if (completion.kind == Kind::received) channel->received(buffer, completion.length);
  if (shared_receives_) {
    shared_receives_->completed(buffer);
    refill_due_ = true;
  }
}

void SharedQueues::refill() {
  refill_due_ = false;
  if (shared_receives_) fill_receives(0);
}

void SharedQueues::fill_receives(std::uint32_t more) {
  shared_receives_->fill_to((size_.prefilled ? size_.receives : promised_receives_ + more) + size_.spare);
}

void SharedQueues::pump() {
  while (has_work()) {
    // Those who have waited go first, or a busy channel would take back all that it frees.
    while (freed_ != 0) {
      const int resource = std::countr_zero(freed_);
      freed_ &= freed_ - 1;
      wake(resource);
    }
    if (!scheduled_.empty()) scheduled_.pop_front().channel->run();
  }
}

void SharedQueues::wake(std::size_t resource) {
  IntrusiveList<ChannelHook>& line = waiting_[resource];
  while (!line.empty()) {
    const ChannelHook* const hook = &line.pop_front();
    hook->channel->run();
    if (!line.empty() && &line.back() == hook) return;  // It is in line again, so the resource has run out.
  }
}

bool SharedQueues::arm() {
  if (has_work()) return false;
  try {
    if (!completions_->arm()) return false;
    if (shared_receives_ && channels_.empty()) {
      shared_receives_->renew_if_in_doubt();
      if (size_.prefilled) refill();
    }
  } catch (const std::exception& error) {
    break_channels(error.what());
  }
  return !has_work();
}

void SharedQueues::service() {
  try {
    completions_->service();
  } catch (const std::exception& error) {
    break_channels(error.what());
  }
}

void SharedQueues::break_channels(const std::string& reason) {
  log(LogLevel::error, "dropping this thread's connections on {}: {}", domain_->name(), reason);
  for (const ChannelHook& hook : channels_) hook.channel->close(reason);
}

void SharedQueues::close_all(const std::string& reason) {
  for (const ChannelHook& hook : channels_) hook.channel->close(reason);
  pump();
}

}  // namespace longarm::queues
