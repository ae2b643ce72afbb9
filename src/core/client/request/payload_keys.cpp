#include "client/request/payload_keys.hpp"

#include <longarm/gpu.hpp>
#include "base/units.hpp"

namespace longarm::detail {
namespace {

wire::Span span_of(const std::byte* begin, const std::byte* end, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(begin), static_cast<std::uint32_t>(end - begin), key};
}

}  // namespace

bool PayloadKeys::acquire(const Payload& input, const Payload& output, queues::Channel& channel, DeviceQueues& queues) {
  if (pool_ != nullptr || (input.bytes.empty() && output.bytes.empty())) return true;
  memory::Domain& domain = queues.shared_queues.domain();
  for (const Payload* payload : {&input, &output}) {
    const std::uint64_t most = (wire::max_spans - 1) * domain.capabilities().max_mr_size;
    if (payload->bytes.size() > most) {
      fail(Errc::device_limit,
           "a payload of {} needs too many keys: device {} allows {} in one call (max_mr_size is {})",
           format_size(payload->bytes.size()), domain.name(), format_size(most),
           format_size(domain.capabilities().max_mr_size));
    }
  }

  const bool others_hold_keys = queues.keys.lent() > 0;
  if (queues.keys.has_room(input.bytes.empty() || output.bytes.empty() ? 1 : 2)) {
    pool_ = &queues.keys;
    try {
      for (const Payload* payload : {&input, &output}) {
        if (!payload->bytes.empty()) lend(*payload, payload == &output, queues);
      }
      if (windows_ < keys_.size())
        std::stable_partition(keys_.begin(), keys_.end(),
                              [](const LentKey& lent) { return lent.window.window != nullptr; });
      return complete_ = true;
    } catch (const Error& error) {
      release();
      // What other calls hold may be what the device or the host is short of.
      if (!others_hold_keys || (error.errc() != Errc::device_limit && error.errc() != Errc::host_limit)) throw;
    }
  }
  channel.wait_for(queues::Resource::keys);
  return false;
}

// A registration takes a card tens of microseconds, and a window next to none. But a block that stayed open to
// peers would outlast its call, so on a device with no windows even a small payload is registered.
void PayloadKeys::lend(const Payload& payload, bool writable, DeviceQueues& queues) {
  memory::Domain& domain = queues.shared_queues.domain();
  if (pool_->has_windows()) {
    if (payload.lease != nullptr) {
      if (lend_by_windows(payload.bytes, payload.lease->keys(domain), writable)) return;
    } else if (domain.capabilities().needs_registration &&
               lend_by_staging(payload.bytes, writable, queues.call_staging)) {
      return;
    }
  }
  lend_by_registration(payload, writable, domain);
}

bool PayloadKeys::lend_by_staging(ConstBytes bytes, bool writable, StagingPool& staging) {
  if (bytes.size() > staging.shape().block_size) return false;
  StagingBlock*& block = staged_[writable ? 1 : 0];
  try {
    block = staging.take();
  } catch (const Error&) {
    return false;  // The payload alone may still fit the locked memory that is left.
  }
  if (block == nullptr) return false;
  if (!writable) copy_bytes(block->bytes.first(bytes.size()), bytes);
  if (lend_by_windows(block->bytes.first(bytes.size()), *block->keys, writable)) return true;
  staging.give_back(*std::exchange(block, nullptr));
  return false;
}

void PayloadKeys::deliver(Bytes output) const {
  if (staged_[1] != nullptr) copy_bytes(output, staged_[1]->bytes.first(output.size()));
}

bool PayloadKeys::lend_by_windows(ConstBytes bytes, const memory::Keys& registered, bool writable) {
  const std::byte* const end = bytes.data() + bytes.size();
  const std::size_t before = keys_.size();
  for (const std::byte* begin = bytes.data(); begin != end;) {
    const memory::Keys::Segment& piece = registered.at(begin);
    KeyPool::Window window = keys_.size() - before < wire::max_spans ? pool_->take_window() : KeyPool::Window();
    if (!window.window) {
      for (; keys_.size() > before; keys_.pop_back(), --windows_) {
        pool_->give_back(std::move(keys_.back().window));
        pool_->take_back(1, false);
      }
      return false;
    }
    const wire::Span span = span_of(begin, std::min(end, piece.end), window.window->next_key());
    keys_.push_back({span, writable, std::move(window), piece.registration.get()});
    pool_->lend(1);
    ++windows_;
    begin += span.length;
  }
  return true;
}

void PayloadKeys::lend_by_registration(const Payload& payload, bool writable, memory::Domain& domain) {
  const memory::Keys& keys = registrations_[writable ? 1 : 0].emplace(
      domain, payload.bytes,
      fabric::Rights{.local_write = writable, .remote_read = !writable, .remote_write = writable});
  if (keys.pieces().size() > wire::max_spans) {
    fail(Errc::device_limit, "a payload of {} takes {} registrations on {}, but a call has room for {}; send less",
         format_size(payload.bytes.size()), keys.pieces().size(), domain.name(), wire::max_spans);
  }
  for (const memory::Keys::Segment& piece : keys.pieces()) {
    keys_.push_back({.span = span_of(piece.begin, piece.end, piece.remote_key), .writable = writable, .window{}});
    pool_->lend(1);
  }
}

bool PayloadKeys::bind(queues::Channel& channel) {
  for (; bound_ < windows_; ++bound_) {
    const std::span<fabric::WorkRequest> room = channel.room();
    if (room.empty()) return false;
    const LentKey& lent = keys_[bound_];
    room.front() = {.opcode = fabric::Opcode::bind,
                    .window_writable = lent.writable,
                    .length = lent.span.length,
                    .local = reinterpret_cast<std::byte*>(lent.span.address),
                    .remote_key = lent.span.key,
                    .window = lent.window.window.get(),
                    .parent = lent.parent};
    channel.add(1);
  }
  return true;
}

void PayloadKeys::offer_input(queues::Channel& channel) {
  const auto input = std::ranges::find(keys_, false, &LentKey::writable);
  if (input == keys_.end() || !channel.shared_queues().domain().capabilities().takes_offers) return;
  auto* const start = reinterpret_cast<std::byte*>(input->span.address);
  const std::span<fabric::WorkRequest> room = channel.payload_room();
  if (room.empty() || is_on_gpu(start)) return;
  const auto length = std::min<std::uint32_t>(input->span.length, queues::Channel::max_request_bytes);
  room.front() = {.opcode = fabric::Opcode::offer,
                  .length = length,
                  .local = start,
                  .remote_key = input->span.key,
                  .remote_address = input->span.address};
  last_batch_ = channel.add(1, length);
}

bool PayloadKeys::invalidate(queues::Channel& channel) {
  for (; invalidated_ < bound_; ++invalidated_) {
    const std::span<fabric::WorkRequest> room = channel.room();
    if (room.empty()) return false;
    const LentKey& lent = keys_[invalidated_];
    room.front() = {
        .opcode = fabric::Opcode::invalidate, .remote_key = lent.span.key, .window = lent.window.window.get()};
    last_batch_ = channel.add(1);
  }
  return last_batch_ <= channel.batches_done();
}

void PayloadKeys::describe(wire::CallRequest& request) const {
  for (const LentKey& lent : keys_) (lent.writable ? request.output_spans : request.input_spans).push_back(lent.span);
}

void PayloadKeys::destroy_windows() {
  for (LentKey& lent : keys_) lent.window = {};
}

void PayloadKeys::release() {
  if (pool_ == nullptr) return;
  for (LentKey& lent : keys_) {
    if (lent.window.window) pool_->give_back(std::move(lent.window));
  }
  for (auto& registration : registrations_) registration.reset();
  for (StagingBlock*& block : staged_) {
    if (block != nullptr) block->pool->give_back(*block);
    block = nullptr;
  }
  // An `acquire` that failed half-way wakes no waiting call: it would wake its own, which would fail again at once.
  std::exchange(pool_, nullptr)->take_back(keys_.size(), std::exchange(complete_, false));
  keys_.clear();
  windows_ = bound_ = invalidated_ = 0;
  last_batch_ = 0;
}

}  // namespace longarm::detail
