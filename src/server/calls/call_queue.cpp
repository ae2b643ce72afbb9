#include "server/calls/call_queue.hpp"

#include "base/internal.hpp"
#include "server/session.hpp"
#include "server/worker.hpp"

namespace longarm::detail {
namespace {

using Phase = CallState::Phase;

// A call costs its client this much even with no input, so that cancelled calls can't pile up in a handler.
constexpr std::uint64_t least_charge = 2_KiB;

/// Or slices of the same. Small buffers share a pin, but each has an owner of its own.
bool is_same_buffer(const Buffer& left, const Buffer& right) {
  return !Internal::pin(left).owner_before(Internal::pin(right)) &&
         !Internal::pin(right).owner_before(Internal::pin(left));
}

}  // namespace

CallQueue::~CallQueue() {
  worker_.leave_line(*this);
  for (const auto& call : calls_) let_go(*call);
}

void CallQueue::take(std::uint32_t id, const wire::CallRequest& request) {
  const ServerState& state = worker_.state();
  const bool is_report =
      request.input_size == 0 && (request.method == wire::list_method || request.method == wire::status_method);
  if (!is_report) worker_.counters().add(&ServerCounters::calls);
  worker_.handlers().find(request.method);
  if (request.input_size > state.options.max_payload) {
    fail(Errc::too_large, "the input is {} bytes, but the server's limit is {}; send less, or raise max_payload",
         request.input_size, state.options.max_payload);
  }
  CallState& call = *calls_.emplace_back(worker_.spare_calls().take(worker_));
  if (call.method != request.method) call.method = request.method;
  if (!request.args.empty()) call.args = request.args.text();
  call.output_space = request.output_space;
  call.is_report = is_report;
  call.queue = this;
  call.id = id;
  call.input_size = request.input_size;
  call.inline_input.assign(request.inline_input.begin(), request.inline_input.end());
  call.input_spans = request.input_spans;
  call.output_spans = request.output_spans;
}

void CallQueue::cancel(std::uint64_t id) {
  for (const auto& call : calls_) {
    if (call->id != id || call->phase >= Phase::replying || call->cancelled.exchange(true)) continue;
    // The client need not wait for the handler. The call stays, and stays charged, until that lets go.
    if (call->phase == Phase::handling) {
      count(*call, &ServerCounters::calls_failed);
      session_.refuse(wire::MessageType::call, call->id, {Errc::cancelled, "the call was cancelled", true});
    }
  }
}

void CallQueue::answered(CallState& call) {
  call.phase = call.cancelled ? Phase::over : Phase::writing;
  call.moved = 0;
  if (!is_same_buffer(call.output, call.input)) {
    call.input = {};
    // Output counts too, or a client that asks for much and reads nothing could hold any amount.
    call.charge.output = call.output.size();
    call.charge.to_client += call.charge.output;
    held_ += call.charge.output;
    worker_.charge_output(call.charge.output);
  }
  if (&call != in_handler_) session_.schedule();  // That one goes on when its handler returns.
}

void CallQueue::pump(link::Channel& channel) {
  // Finishing one call may free the quota for another.
  for (bool again = true; again;) {
    line_blocked_ = false;
    for (const auto& call : calls_) advance(call, channel);
    channel.flush();  // Replies needn't wait for the tidying up.
    for (auto& call : calls_) {
      if (call->phase != Phase::over) continue;
      let_go(*call);
      worker_.spare_calls().give_back(std::move(call));
    }
    again = std::erase(calls_, nullptr) > 0 && line_blocked_;
  }
  if (!line_blocked_) worker_.leave_line(*this);
}

void CallQueue::advance(const std::shared_ptr<CallState>& shared, link::Channel& channel) {
  CallState& call = *shared;
  const auto give_up = [&](const Error& error) {
    call.error.emplace(error.errc(), error.what(), call.phase > Phase::handling);
    call.phase = Phase::replying;
  };
  try {
    if (call.cancelled && call.phase < Phase::replying && call.phase != Phase::handling) {
      give_up({Errc::cancelled, "the call was cancelled"});
    }
    if (call.phase == Phase::queued && admit(call)) call.phase = Phase::reading;
    if (call.phase == Phase::reading && move_payload(call, channel, fabric::Opcode::read) &&
        call.last_batch <= channel.batches_done()) {
      const Server::Handler& handler = worker_.handlers().find(call.method);
      count(call, &ServerCounters::call_input_bytes, call.input_size);
      call.phase = Phase::handling;
      in_handler_ = &call;
      run_handler(handler, shared);
      in_handler_ = nullptr;
    }
    if (call.phase == Phase::writing && move_payload(call, channel, fabric::Opcode::write))
      call.phase = Phase::replying;
  } catch (const Error& error) {
    give_up(error);
  }
  // A reply follows earlier WRITEs but may overtake a READ, so a failure waits for whatever is on the wire.
  if (call.phase == Phase::replying && (!call.error || call.last_batch <= channel.batches_done())) {
    reply(call);
    call.phase = Phase::flushing;
  }
  if (call.phase == Phase::flushing && call.last_batch <= channel.batches_done()) call.phase = Phase::over;
}

bool CallQueue::admit(CallState& call) {
  const std::uint64_t footprint = BufferPool::footprint(call.input_size);
  const Charge charge{.to_client = std::max(footprint, least_charge), .input = footprint};
  if (line_blocked_) return false;
  if (!fits_quota(held_, charge.to_client, worker_.state().options.client_quota)) {
    line_blocked_ = true;
    worker_.leave_line(*this);  // Others need not wait behind a client that is over its own quota.
    return false;
  }
  if (!worker_.charge(*this, charge.input, call.input_spans.empty())) {
    line_blocked_ = true;
    return false;
  }
  call.charge = charge;
  held_ += charge.to_client;
  call.input = worker_.recent_buffers().allocate(call.input_size);
  if (call.input_spans.empty()) {
    std::copy_n(call.inline_input.data(), call.input_size, call.input.data());
    call.moved = call.input_size;
  }
  return true;
}

const memory::Keys& CallQueue::keys_of(const Buffer& buffer, memory::Domain& domain) {
  try {
    return Internal::pin(buffer)->keys(domain);
  } catch (const Error&) {
    // Idle buffers may be what holds the locked memory.
    worker_.recent_buffers().clear();
    worker_.state().buffers->sweep(true);
    return Internal::pin(buffer)->keys(domain);
  }
}

bool CallQueue::move_payload(CallState& call, link::Channel& channel, fabric::Opcode opcode) {
  const bool reading = opcode == fabric::Opcode::read;
  const Buffer& buffer = reading ? call.input : call.output;
  if (call.moved == buffer.size() || (!reading && buffer.size() <= wire::max_inline_payload)) return true;

  const memory::Keys* const keys = channel.limits().needs_keys ? &keys_of(buffer, channel.lane().domain()) : nullptr;
  std::uint64_t span_start = 0;
  for (const wire::Span& span : reading ? call.input_spans : call.output_spans) {
    const std::uint64_t span_end = std::min<std::uint64_t>(span_start + span.length, buffer.size());
    while (call.moved < span_end) {
      const std::span<fabric::Request> room = channel.payload_room();
      if (room.empty()) return false;
      std::byte* const local = buffer.data() + call.moved;
      std::uint64_t length = std::min<std::uint64_t>(span_end - call.moved, channel.limits().longest);
      std::uint32_t local_key = 0;
      if (keys != nullptr) {
        const memory::Keys::Piece& piece = keys->at(local);
        length = std::min<std::uint64_t>(length, piece.end - local);
        local_key = piece.local_key;
      }
      room.front() = {.opcode = opcode,
                      .length = static_cast<std::uint32_t>(length),
                      .local = local,
                      .local_key = local_key,
                      .remote_key = span.key,
                      .remote_address = span.address + (call.moved - span_start)};
      call.last_batch = channel.add(1, length);
      call.moved += length;
    }
    span_start = span_end;
  }
  return true;
}

void CallQueue::reply(CallState& call) {
  if (call.error) {
    count(call, &ServerCounters::calls_failed);
    return session_.refuse(wire::MessageType::call, call.id, *call.error, call.needed);
  }
  count(call, &ServerCounters::call_output_bytes, call.output.size());
  const bool fits = call.output.size() <= wire::max_inline_payload;
  session_.reply(wire::MessageType::call, call.id, [&](wire::Writer& out) {
    wire::CallReply{call.result, call.output.size(), fits ? ConstBytes(call.output) : ConstBytes()}.encode(out);
  });
}

void CallQueue::count(const CallState& call, std::uint64_t ServerCounters::*counter, std::uint64_t amount) const {
  if (!call.is_report) worker_.counters().add(counter, amount);
}

void CallQueue::let_go(CallState& call) {
  call.queue = nullptr;
  held_ -= call.charge.to_client;
  if (call.phase == Phase::handling) {
    call.cancelled = true;  // The thread's charge stays until the handler lets go too.
  } else {
    call.input = call.output = {};
    worker_.refund(std::exchange(call.charge, {}));
  }
}

bool CallQueue::stalled(const link::Channel& channel, TimePoint now, Duration limit) {
  const bool moving_payload = std::any_of(calls_.begin(), calls_.end(), [](const auto& call) {
    return call->charge.input + call->charge.output > 0 && call->phase != Phase::handling;
  });
  const std::uint64_t progress = channel.progress();
  const bool moved = std::exchange(progress_seen_, progress) != progress;
  if (!moving_payload || moved) still_since_ = never;
  if (moving_payload) still_since_ = std::min(still_since_, now);
  return moving_payload && now >= deadline_after(still_since_, limit);
}

}  // namespace longarm::detail
