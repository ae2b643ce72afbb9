#include "client/request/payload_keys.hpp"

#include "base/units.hpp"

namespace longarm::detail {
namespace {

wire::Span span_of(const std::byte* begin, const std::byte* end, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(begin), static_cast<std::uint32_t>(end - begin), key};
}

}  // namespace

bool PayloadKeys::acquire(const Payload& input, const Payload& output, link::Channel& channel, DeviceQueues& queues) {
  if (pool_ != nullptr || (input.bytes.empty() && output.bytes.empty())) return true;
  memory::Domain& domain = queues.lane.domain();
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
        const bool writable = payload == &output;
        if (!payload->bytes.empty() && !lend_by_windows(*payload, writable, domain))
          lend_by_registration(*payload, writable, domain);
      }
      if (windows_ < keys_.size())
        std::stable_partition(keys_.begin(), keys_.end(),
                              [](const LentKey& loan) { return loan.window.window != nullptr; });
      return complete_ = true;
    } catch (const Error& error) {
      release();
      // What other calls hold may be what the device or the host is short of.
      if (!others_hold_keys || (error.errc() != Errc::device_limit && error.errc() != Errc::host_limit)) throw;
    }
  }
  channel.wait_for(link::Resource::keys);
  return false;
}

bool PayloadKeys::lend_by_windows(const Payload& payload, bool writable, memory::Domain& domain) {
  if (payload.lease == nullptr || !pool_->has_windows()) return false;
  const std::byte* const end = payload.bytes.data() + payload.bytes.size();
  const std::size_t before = keys_.size();
  for (const std::byte* begin = payload.bytes.data(); begin != end;) {
    const memory::Keys::Piece& piece = payload.lease->registration_at(begin, domain);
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
  for (const memory::Keys::Piece& piece : keys.pieces()) {
    keys_.push_back({.span = span_of(piece.begin, piece.end, piece.remote_key), .writable = writable, .window{}});
    pool_->lend(1);
  }
}

bool PayloadKeys::bind(link::Channel& channel) {
  for (; bound_ < windows_; ++bound_) {
    const std::span<fabric::Request> room = channel.room();
    if (room.empty()) return false;
    const LentKey& loan = keys_[bound_];
    room.front() = {.opcode = fabric::Opcode::bind,
                    .window_writable = loan.writable,
                    .length = loan.span.length,
                    .local = reinterpret_cast<std::byte*>(loan.span.address),
                    .remote_key = loan.span.key,
                    .window = loan.window.window.get(),
                    .parent = loan.parent};
    channel.add(1);
  }
  return true;
}

bool PayloadKeys::invalidate(link::Channel& channel) {
  for (; invalidated_ < bound_; ++invalidated_) {
    const std::span<fabric::Request> room = channel.room();
    if (room.empty()) return false;
    const LentKey& loan = keys_[invalidated_];
    room.front() = {
        .opcode = fabric::Opcode::invalidate, .remote_key = loan.span.key, .window = loan.window.window.get()};
    last_batch_ = channel.add(1);
  }
  return last_batch_ <= channel.batches_done();
}

void PayloadKeys::describe(wire::CallRequest& request) const {
  for (const LentKey& loan : keys_) (loan.writable ? request.output_spans : request.input_spans).push_back(loan.span);
}

void PayloadKeys::destroy_windows() {
  for (LentKey& loan : keys_) loan.window = {};
}

void PayloadKeys::release() {
  if (pool_ == nullptr) return;
  for (LentKey& loan : keys_) {
    if (loan.window.window) pool_->give_back(std::move(loan.window));
  }
  for (auto& registration : registrations_) registration.reset();
  // Keys that never left wake nobody, or a call that waits for more would wake itself.
  std::exchange(pool_, nullptr)->take_back(keys_.size(), std::exchange(complete_, false));
  keys_.clear();
  windows_ = bound_ = invalidated_ = 0;
  last_batch_ = 0;
}

}  // namespace longarm::detail
