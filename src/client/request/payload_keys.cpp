#include "client/request/payload_keys.hpp"

#include "base/units.hpp"

namespace longarm::detail {
namespace {

link::Span span_of(const std::byte* begin, const std::byte* end, std::uint32_t key) {
  return {reinterpret_cast<std::uintptr_t>(begin), static_cast<std::uint32_t>(end - begin), key};
}

}  // namespace

bool Loans::acquire(const Payload& input, const Payload& output, link::Channel& channel, Port& port) {
  if (pool_ != nullptr || (input.bytes.empty() && output.bytes.empty())) return true;
  link::Domain& domain = port.lane.domain();
  for (const Payload* payload : {&input, &output}) {
    const std::uint64_t most = (link::max_spans - 1) * domain.capabilities().max_mr_size;
    if (payload->bytes.size() > most) {
      fail(Errc::device_limit,
           "a payload of {} needs too many keys: device {} allows {} in one call (max_mr_size is {})",
           format_size(payload->bytes.size()), domain.name(), format_size(most),
           format_size(domain.capabilities().max_mr_size));
    }
  }

  const bool others_hold_keys = port.keys.lent() > 0;
  if (port.keys.has_room(input.bytes.empty() || output.bytes.empty() ? 1 : 2)) {
    pool_ = &port.keys;
    try {
      for (const Payload* payload : {&input, &output}) {
        const bool writable = payload == &output;
        if (!payload->bytes.empty() && !lend_by_windows(*payload, writable, domain))
          lend_by_registration(*payload, writable, domain);
      }
      if (windows_ < loans_.size())
        std::stable_partition(loans_.begin(), loans_.end(),
                              [](const Loan& loan) { return loan.window.window != nullptr; });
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

bool Loans::lend_by_windows(const Payload& payload, bool writable, link::Domain& domain) {
  if (payload.lease == nullptr || !pool_->has_windows()) return false;
  const std::byte* const end = payload.bytes.data() + payload.bytes.size();
  const std::size_t before = loans_.size();
  for (const std::byte* begin = payload.bytes.data(); begin != end;) {
    const link::Keys::Piece& piece = payload.lease->registration_at(begin, domain);
    KeyPool::Window window = loans_.size() - before < link::max_spans ? pool_->take_window() : KeyPool::Window();
    if (!window.window) {
      for (; loans_.size() > before; loans_.pop_back(), --windows_) {
        pool_->give_back(std::move(loans_.back().window));
        pool_->take_back(1, false);
      }
      return false;
    }
    const link::Span span = span_of(begin, std::min(end, piece.end), window.window->next_key());
    loans_.push_back({span, writable, std::move(window), piece.registration.get()});
    pool_->lend(1);
    ++windows_;
    begin += span.length;
  }
  return true;
}

void Loans::lend_by_registration(const Payload& payload, bool writable, link::Domain& domain) {
  const link::Keys& keys = registrations_[writable ? 1 : 0].emplace(
      domain, payload.bytes,
      fabric::Rights{.local_write = writable, .remote_read = !writable, .remote_write = writable});
  if (keys.pieces().size() > link::max_spans) {
    fail(Errc::device_limit, "a payload of {} takes {} registrations on {}, but a call has room for {}; send less",
         format_size(payload.bytes.size()), keys.pieces().size(), domain.name(), link::max_spans);
  }
  for (const link::Keys::Piece& piece : keys.pieces()) {
    loans_.push_back({.span = span_of(piece.begin, piece.end, piece.remote_key), .writable = writable, .window{}});
    pool_->lend(1);
  }
}

bool Loans::bind(link::Channel& channel) {
  for (; bound_ < windows_; ++bound_) {
    const std::span<fabric::Request> room = channel.room();
    if (room.empty()) return false;
    const Loan& loan = loans_[bound_];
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

bool Loans::invalidate(link::Channel& channel) {
  for (; invalidated_ < bound_; ++invalidated_) {
    const std::span<fabric::Request> room = channel.room();
    if (room.empty()) return false;
    const Loan& loan = loans_[invalidated_];
    room.front() = {
        .opcode = fabric::Opcode::invalidate, .remote_key = loan.span.key, .window = loan.window.window.get()};
    last_batch_ = channel.add(1);
  }
  return last_batch_ <= channel.batches_done();
}

void Loans::describe(link::CallRequest& request) const {
  for (const Loan& loan : loans_) (loan.writable ? request.output_spans : request.input_spans).push_back(loan.span);
}

void Loans::destroy_windows() {
  for (Loan& loan : loans_) loan.window = {};
}

void Loans::release() {
  if (pool_ == nullptr) return;
  for (Loan& loan : loans_) {
    if (loan.window.window) pool_->give_back(std::move(loan.window));
  }
  for (auto& registration : registrations_) registration.reset();
  // Keys that never left wake nobody, or a call that waits for more would wake itself.
  std::exchange(pool_, nullptr)->take_back(loans_.size(), std::exchange(complete_, false));
  loans_.clear();
  windows_ = bound_ = invalidated_ = 0;
  last_batch_ = 0;
}

}  // namespace longarm::detail
