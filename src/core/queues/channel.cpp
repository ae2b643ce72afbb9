#include "queues/channel.hpp"

namespace longarm::queues {

Channel::Channel(SharedQueues& shared_queues, ChannelOwner& owner, const ChannelShape& shape, const Opener& open)
    : shared_queues_(shared_queues),
      owner_(&owner),
      counted_(shared_queues.domain().queue_pairs().take()),
      send_slots_(shape.send_slots),
      most_receives_(shape.most_receives) {
  const fabric::Capabilities& device = shared_queues.domain().capabilities();
  limits_ = {.longest = static_cast<std::uint32_t>(std::min(device.max_msg_sz, max_request_bytes)),
             .longest_copied = device.needs_registration ? device.max_inline : 0,
             .needs_keys = device.needs_registration,
             .domain = shared_queues.domain().serial()};
  member_.channel = scheduled_.channel = this;
  for (ChannelHook& hook : waiting_) hook.channel = this;
  try {
    if (!promise_receives(shape.receives)) {
      fail(Errc::device_limit, "this thread's completion queue on {} has no room for another connection (max_cqe)",
           shared_queues.domain().name());
    }
    std::vector<fabric::Receive> receives;
    for (const MessageBuffer& buffer : own_receives_) receives.push_back(buffer.receive);
    queue_pair_ =
        open({.completions = shared_queues.completions_.get(),
              .shared_receives = shared_queues.shared_receives_ ? &shared_queues.shared_receives_->queue() : nullptr,
              .send_slots = shape.send_slots,
              .receive_slots = shared_queues.shared_receives_ ? 0 : most_receives(),
              .receives = receives,
              .initiator_depth = shape.initiator_depth,
              .responder_depth = shape.responder_depth,
              .owner = this});
  } catch (...) {
    release();
    throw;
  }
  shared_queues.channels_.push_back(member_);
}

Channel::~Channel() {
  queue_pair_.reset();
  // With no receive promised, no message can have been on its way.
  if (shared_queues_.shared_receives_ && receives_ > 0) shared_queues_.shared_receives_->queue_pair_gone();
  shared_queues_.refill_due_ = true;
  release();
}

void Channel::release() {
  while (!own_receives_.empty()) shared_queues_.buffers_.give_back(own_receives_.front());
  free_send_buffers(open_batch());
  shared_queues_.promised_receives_ -= receives_;
  shared_queues_.free_entries_ += slots_out_;
  shared_queues_.released(Resource::receives);
  shared_queues_.released(Resource::control_receives);
  shared_queues_.released(Resource::entries);
}

template <class Step>
void Channel::guarded(Step step) {
  if (closed_) return;
  try {
    step();
  } catch (const std::exception& error) {
    close(error.what());
  }
}

void Channel::set_window(std::uint64_t bytes) {
  window_ = bytes;
  limits_.longest = static_cast<std::uint32_t>(
      std::min({shared_queues_.domain().capabilities().max_msg_sz, max_request_bytes, bytes / 4}));
}

void Channel::wait_for(Resource resource) {
  const auto index = static_cast<std::size_t>(resource);
  if (!waiting_[index].linked()) shared_queues_.waiting_[index].push_back(waiting_[index]);
}

void Channel::close(std::string reason) {
  if (std::exchange(closed_, true)) return;
  close_reason_.detail = std::move(reason);
  schedule();
}

void Channel::run() {
  scheduled_.unlink();
  guarded([&] {
    pump_after_batch_ = owner_->pump();
    flush();
  });
  if (closed_) owner_->on_closed();
}

std::span<fabric::WorkRequest> Channel::room() {
  const std::uint32_t taken = open_requests_ + fabric::batch_overhead;
  const std::uint32_t free_slots = send_slots_ - slots_out_;
  if (free_slots <= taken) return {};
  if (shared_queues_.free_entries_ <= taken) {
    wait_for(Resource::entries);
    return {};
  }
  const std::size_t end = std::min<std::size_t>(
      SharedQueues::max_batch, std::min(free_slots, shared_queues_.free_entries_) - fabric::batch_overhead);
  return {shared_queues_.batch_.data() + open_requests_, end - open_requests_};
}

std::uint64_t Channel::add(std::size_t requests, std::uint64_t bytes, bool confirm_writes) {
  const std::uint64_t number = open_batch();
  open_requests_ += static_cast<std::uint32_t>(requests);
  open_bytes_ += static_cast<std::uint32_t>(bytes);
  open_confirms_ |= confirm_writes;
  bytes_out_ += bytes;
  if (open_requests_ == SharedQueues::max_batch || open_bytes_ >= std::min(max_batch_bytes, window_ / 4)) flush();
  return number;
}

bool Channel::send(ConstBytes message) {
  if (open_inline_messages_ == SharedQueues::max_inline_messages) flush();
  const std::span<fabric::WorkRequest> space = room();
  if (space.empty()) return false;

  fabric::WorkRequest& request = space.front();
  request = {.opcode = fabric::Opcode::send, .length = static_cast<std::uint32_t>(message.size())};
  if (message.size() <= shared_queues_.domain().capabilities().max_inline) {
    request.copied = true;
    request.local = shared_queues_.inline_messages_[open_inline_messages_++].data();
  } else {
    if (send_buffers_held_ == max_send_buffers) return false;
    // A channel's first doesn't count against the shared queues, so that slow peers can't hold up a healthy one's
    // reply.
    if (send_buffers_held_ > 0 && shared_queues_.free_send_buffers_ == 0) {
      wait_for(Resource::send_buffers);
      return false;
    }
    MessageBuffer& buffer = shared_queues_.buffers_.take();
    buffer.order = open_batch();
    send_buffers_.push_back(buffer);
    if (send_buffers_held_++ > 0) --shared_queues_.free_send_buffers_;
    request.local = buffer.receive.data;
    request.local_key = buffer.receive.local_key;
  }
  std::memcpy(request.local, message.data(), message.size());
  add(1);
  return true;
}

void Channel::flush() {
  if (open_requests_ == 0) return;
  open_inline_messages_ = 0;
  post({shared_queues_.batch_.data(), std::exchange(open_requests_, 0)}, std::exchange(open_bytes_, 0),
       std::exchange(open_confirms_, false));
}

// Doubling a ring by repeating it leaves every entry where the wider mask looks for it.
void Channel::grow_ring() {
  const std::size_t size = ring_.size();
  ring_.resize(2 * size);
  std::copy_n(ring_.data(), size, ring_.data() + size);
  ring_mask_ = ring_.size() - 1;
}

void Channel::free_send_buffers(std::uint64_t through_batch) {
  while (!send_buffers_.empty() && send_buffers_.front().order <= through_batch) {
    shared_queues_.buffers_.give_back(send_buffers_.front());
    if (--send_buffers_held_ > 0) ++shared_queues_.free_send_buffers_;
    shared_queues_.released(Resource::send_buffers);
  }
}

void Channel::received(MessageBuffer& buffer, std::uint32_t length) {
  guarded([&] {
    owner_->on_message({buffer.receive.data, std::min(length, buffer.receive.length)});
    if (!shared_queues_.shared_receives_) queue_pair_->post_receive(buffer.receive);
  });
}

void Channel::established() {
  guarded([&] { owner_->on_established(); });
}

void Channel::closed() {
  if (closed_) return;
  close({});
  close_reason_ = queue_pair_->close_reason();
}

std::uint32_t Channel::most_receives() const {
  if (shared_queues_.shared_receives_) return most_receives_;
  return static_cast<std::uint32_t>(
      std::min<std::uint64_t>(most_receives_, shared_queues_.domain().capabilities().max_qp_wr));
}

bool Channel::promise_receives(std::uint32_t count, std::uint32_t leave) {
  if (receives_ + count > most_receives()) return false;
  if (shared_queues_.promised_receives_ + count + leave > shared_queues_.size_.receives) return false;
  if (shared_queues_.shared_receives_) shared_queues_.fill_receives(count);
  for (; count > 0; --count) {
    if (!shared_queues_.shared_receives_) {
      MessageBuffer& buffer = shared_queues_.buffers_.take();
      own_receives_.push_back(buffer);
      if (queue_pair_) queue_pair_->post_receive(buffer.receive);
    }
    ++receives_;
    ++shared_queues_.promised_receives_;
  }
  return true;
}

void Channel::keep_receives(std::uint32_t count) {
  if (!shared_queues_.shared_receives_ || count >= receives_) return;
  shared_queues_.promised_receives_ -= std::exchange(receives_, count) - count;
  shared_queues_.released(Resource::receives);
  shared_queues_.released(Resource::control_receives);
}

}  // namespace longarm::queues
