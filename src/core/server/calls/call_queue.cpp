#include "server/calls/call_queue.hpp"

#include "base/internal.hpp"
#include "base/invariant.hpp"
#include "base/text.hpp"
#include "queues/split.hpp"

namespace longarm::detail {
namespace {

using Phase = CallState::Phase;
using Placing = CallState::Placing;

// A call costs its client this much even with no input, so that cancelled calls can't pile up in a handler.
constexpr std::uint64_t least_charge = 2_KiB;

/// Or slices of the same. Small buffers share a pin, but each has an owner of its own.
bool is_same_buffer(const Buffer& left, const Buffer& right) {
  return !Internal::pin(left).owner_before(Internal::pin(right)) &&
         !Internal::pin(right).owner_before(Internal::pin(left));
}

/// Takes a call back from the queue of its handler's pool, if it is still there.
bool withdraw(const CallState& call) { return call.pool != nullptr && call.pool->withdraw(call.job); }

}  // namespace

CallQueue::CallQueue(CallContext& context, const Credential& credential, Counters& counters, Outbox& outbox,
                     queues::Channel* channel, bool needs_polling)
    : context_(context),
      credential_(credential),
      counters_(counters),
      outbox_(outbox),
      channel_(channel),
      needs_polling_(needs_polling) {
  place_in_line_.channel = channel;
}

CallQueue::~CallQueue() {
  context_.quota.leave_line(place_in_line_);
  // Newest first: a handler that is cancelled frees its thread, which would start a call that is still queued.
  while (!handling_.empty()) {
    CallState& call = *handling_.back();
    if (withdraw(call)) {
      end(call);
    } else {
      forget_place(call);
      context_.adopt(call);
    }
  }
  for (const CallList* list : {&ready_, &waiting_, &posting_, &on_wire_, &over_}) {
    while (!list->empty()) end(*list->front());
  }
}

void CallQueue::take(std::uint32_t id, const wire::CallRequest& request) {
  const bool is_report = request.input_size == 0 && wire::is_report(request.method);
  if (!is_report) counters_.add(&ServerCounters::calls);
  const Tenant& tenant = *credential_.tenant;
  if (!tenant.has_every_right() && !context_.handlers.allows(request.method, tenant)) {
    context_.handlers.refuse(request.method, tenant);
  }
  const bool places_input = context_.handlers.find(request.method, tenant)->places_input;
  if (request.input_size > context_.max_payload) {
    fail(Errc::too_large, "the input is {} bytes, but the server's limit is {}; send less, or raise max_payload",
         request.input_size, context_.max_payload);
  }
  CallState& call = context_.start(ready_);
  if (call.method != request.method) call.method = request.method;
  if (call.token != tenant.name) call.token = tenant.name;
  if (call.connection.owner_before(connection_) || connection_.owner_before(call.connection))
    call.connection = connection_;
  if (!request.args.empty()) call.args = request.args.text();
  call.output_space = request.output_space;
  call.is_report = is_report;
  call.placing = places_input ? Placing::wanted : Placing::no;
  call.owner = this;
  call.id = id;
  call.input_size = request.input_size;
  call.inline_input.assign(request.inline_input.begin(), request.inline_input.end());
  call.input_spans = request.input_spans;
  call.output_spans = request.output_spans;
}

bool CallQueue::are_all_allowed() const {
  const auto is_allowed = [&](const auto& call) { return context_.handlers.allows(call->method, *credential_.tenant); };
  return std::ranges::all_of(std::array{&ready_, &waiting_, &posting_, &on_wire_, &handling_},
                             [&](const CallList* list) { return std::ranges::all_of(*list, is_allowed); });
}

void CallQueue::cancel(std::vector<std::uint64_t> ids) {
  std::ranges::sort(ids);
  std::vector<CallState*> named;
  for (const CallList* list : {&ready_, &waiting_, &posting_, &on_wire_, &handling_}) {
    for (const auto& call : *list) {
      if (std::binary_search(ids.begin(), ids.end(), call->id)) named.push_back(call.get());
    }
  }
  for (CallState* call : named) cancel(*call);
}

void CallQueue::cancel(CallState& call) {
  if (call.phase >= Phase::failing || call.cancelled.exchange(true)) return;
  const Error cancelled(Errc::cancelled, "the call was cancelled", true);
  if (call.phase != Phase::handling || withdraw(call)) return give_up(call, cancelled, call.phase == Phase::writing);
  // The client need not wait for the handler. The call stays, and stays charged, until that lets go.
  count(call, &ServerCounters::calls_failed);
  outbox_.put_failure(wire::MessageType::call, call.id, cancelled);
}

void CallQueue::answered(CallState& call) {
  LONGARM_INVARIANT(call.phase == Phase::handling);
  if (call.next && !call.cancelled) {
    call.placing = Placing::chosen;
    ++placed_;
    context_.quota.add_placed();
    call.phase = Phase::placed;
    call.move_to(ready_);
  } else {
    take_answer(call);
  }
  if (!pumping_) channel_->schedule();
}

void CallQueue::take_answer(CallState& call) {
  call.phase = call.cancelled ? Phase::replied : Phase::writing;
  call.moved = 0;
  if (!is_same_buffer(call.output, call.input)) {
    call.input = {};
    // Output counts too, or a client that asks for much and reads nothing could hold any amount.
    call.charge.output = call.output.size();
    call.charge.to_client += call.charge.output;
    held_ += call.charge.output;
    context_.quota.add_output(call.charge.output);
  }
  call.move_to(ready_);
}

void CallQueue::pump() {
  pumping_ = true;
  while (!on_wire_.empty() && on_wire_.front()->last_batch <= channel_->batches_done()) {
    on_wire_.front()->move_to(ready_);
  }
  if (probe_ != Probe::none) advance_probe();
  for (bool again = true; again;) {
    while (!waiting_.empty() && admit(*waiting_.front(), true)) start_reading(*waiting_.front());
    while (!ready_.empty()) step(*ready_.front());
    post_payloads();
    channel_->flush();                            // Replies needn't wait for the tidying up.
    again = !over_.empty() && !waiting_.empty();  // A call that ends frees quota.
    while (!over_.empty()) end(*over_.front());
    again |= !ready_.empty();
  }
  if (waiting_.empty()) context_.quota.leave_line(place_in_line_);
  pumping_ = false;
}

void CallQueue::step(CallState& call) {
  switch (call.phase) {
    case Phase::arrived:
      return admit(call, waiting_.empty()) ? start_reading(call) : call.move_to(waiting_);
    case Phase::placed:
      return read_input(call);
    case Phase::reading:
      return start_handler(call);
    case Phase::writing:
      return call.output.size() > wire::max_inline_payload ? call.move_to(posting_) : reply(call);
    case Phase::failing:
      return reply(call);
    case Phase::handling:
    case Phase::replied:
      LONGARM_INVARIANT(call.phase == Phase::replied);
      return call.move_to(over_);
  }
}

bool CallQueue::admit(CallState& call, bool first) {
  const std::uint64_t footprint = call.placing == Placing::no ? BufferPool::footprint(call.input_size) : 0;
  Charge charge{.to_client = std::max(footprint, least_charge), .input = footprint};
  const bool fits_client = fits_quota(held_, charge.to_client, context_.client_quota);
  if (first) over_client_quota_ = !fits_client;
  if (over_client_quota_) context_.quota.leave_line(place_in_line_);  // Others need not wait behind this client.
  if (over_client_quota_ || !fits_client) return false;

  charge.allowance = charge.to_client + call.output_space;
  if (allowance_held_ + charge.allowance > ThreadQuota::allowance || !context_.quota.take_small(charge)) {
    charge.allowance = 0;
    if (!first) return false;
    // A client that is stopped, or busy elsewhere, would hold scarce memory for nothing until it was dropped.
    const bool is_scarce = context_.quota.is_scarce(charge.input, std::min(call.output_space, context_.max_payload));
    if (is_scarce && !place_in_line_.linked() && !is_polling()) return false;
    if (!context_.quota.take_input(place_in_line_, charge.input, call.input_spans.empty())) return false;
  }
  call.charge = charge;
  held_ += charge.to_client;
  allowance_held_ += charge.allowance;
  return true;
}

bool CallQueue::is_polling() {
  constexpr auto trusted_for = 250ms;
  if (!needs_polling_ || (probe_ == Probe::none && Clock::now() < polled_at_ + trusted_for)) return true;
  if (probe_ == Probe::none) probe_ = Probe::wanted;
  if (probe_ == Probe::wanted) advance_probe();
  return false;
}

void CallQueue::advance_probe() {
  if (probe_ == Probe::wanted) {
    const std::span<fabric::WorkRequest> room = channel_->room();
    if (room.empty()) return;
    room.front() = {.opcode = fabric::Opcode::read};
    probe_batch_ = channel_->add(1);
    probe_ = Probe::sent;
  } else if (probe_batch_ <= channel_->batches_done()) {
    probe_ = Probe::none;
    polled_at_ = Clock::now();
  }
}

void CallQueue::start_reading(CallState& call) {
  if (call.placing == Placing::wanted) return start_handler(call);
  try {
    call.input = context_.recent_buffers.allocate(call.input_size);
  } catch (const Error& error) {
    return give_up(call, error, false);
  }
  read_input(call);
}

void CallQueue::read_input(CallState& call) {
  call.phase = Phase::reading;
  if (!call.input_spans.empty()) return call.move_to(posting_);
  std::copy_n(call.inline_input.data(), call.input_size, call.input.data());
  start_handler(call);
}

void CallQueue::start_handler(CallState& call) {
  try {
    const std::shared_ptr<const Method>& method = context_.handlers.find(call.method, *credential_.tenant);
    if (method->places_input != (call.placing != Placing::no)) {
      fail(Errc::handler_failed, "the handler was replaced by one of another kind; call again");
    }
    if (call.placing != Placing::wanted) count(call, &ServerCounters::call_input_bytes, call.input_size);
    call.phase = Phase::handling;
    call.move_to(handling_);
    Server::Handler next = std::exchange(call.next, nullptr);
    if (method->pool == nullptr) return run_handler(next ? next : method->handler, *call.place);

    std::function<void()> job = [method, next = std::move(next), shared = *call.place] {
      run_handler(next ? next : method->handler, shared);
    };
    call.pool = method->pool;
    call.job = call.pool->try_run(job);
    if (call.job == 0) fail(Errc::host_limit, "the server has no thread for the handler; its log says why");
  } catch (const Error& error) {
    give_up(call, error, false);
  }
}

void CallQueue::post_payloads() {
  while (!posting_.empty()) {
    CallState& call = *posting_.front();
    try {
      if (!post_payload(call)) return;
      // The reply to a call follows its WRITEs on the wire, so it needn't wait for them.
      call.phase == Phase::reading ? wait_for_wire(call, ready_) : reply(call);
    } catch (const Error& error) {
      give_up(call, error, call.phase == Phase::writing);
    }
  }
}

bool CallQueue::post_payload(CallState& call) {
  const bool reading = call.phase == Phase::reading;
  const Buffer& buffer = reading ? call.input : call.output;
  const queues::RequestLimits& limits = channel_->limits();
  const memory::Keys* const keys =
      limits.needs_keys ? &context_.keys_of(buffer, channel_->shared_queues().domain()) : nullptr;
  std::uint64_t span_start = 0;
  for (const wire::Span& span : reading ? call.input_spans : call.output_spans) {
    const std::uint64_t span_end = std::min<std::uint64_t>(span_start + span.length, buffer.size());
    while (call.moved < span_end) {
      const std::span<fabric::WorkRequest> room = channel_->payload_room();
      if (room.empty()) return false;
      const std::byte* const local = buffer.data() + call.moved;
      const std::uint64_t left = span_end - call.moved;
      room.front() =
          queues::first_request(reading ? fabric::Opcode::read : fabric::Opcode::write,
                                queues::local_range(local, left, keys != nullptr ? &keys->at(local) : nullptr),
                                {span.address + (call.moved - span_start), left, span.key}, limits);
      const std::uint32_t length = room.front().length;
      call.last_batch = channel_->add(1, length);
      call.moved += length;
    }
    span_start = span_end;
  }
  return true;
}

// A reply may overtake a READ, so a failure waits for whatever is on the wire.
void CallQueue::give_up(CallState& call, const Error& error, bool may_have_run) {
  call.error.emplace(error.errc(), error.what(), may_have_run);
  call.phase = Phase::failing;
  wait_for_wire(call, ready_);
}

void CallQueue::wait_for_wire(CallState& call, CallList& afterwards) {
  call.move_to(call.last_batch <= channel_->batches_done() ? afterwards : on_wire_);
}

void CallQueue::reply(CallState& call) {
  if (call.error) {
    count(call, &ServerCounters::calls_failed);
    outbox_.put_failure(wire::MessageType::call, call.id, *call.error);
  } else {
    count(call, &ServerCounters::call_output_bytes, call.output.size());
    const bool fits = call.output.size() <= wire::max_inline_payload;
    outbox_.put({.type = wire::MessageType::call, .id = call.id}, [&](wire::Writer& out) {
      wire::CallReply{call.result, call.output.size(), fits ? ConstBytes(call.output) : ConstBytes()}.encode(out);
    });
  }
  call.phase = Phase::replied;
  wait_for_wire(call, over_);
}

void CallQueue::end(CallState& call) {
  held_ -= call.charge.to_client;
  allowance_held_ -= call.charge.allowance;
  forget_place(call);
  context_.end(call);
}

void CallQueue::forget_place(const CallState& call) {
  if (call.placing != Placing::chosen) return;
  --placed_;
  context_.quota.remove_placed();
}

void CallQueue::count(const CallState& call, std::uint64_t ServerCounters::*counter, std::uint64_t amount) const {
  if (!call.is_report) counters_.add(counter, amount);
}

bool CallQueue::stalled(TimePoint now, Duration limit) {
  const std::uint64_t progress = channel_->progress();
  const bool moved = std::exchange(progress_seen_, progress) != progress;
  // A client that stops while it is in line gives up its place, and joins again when it polls.
  if (needs_polling_ && place_in_line_.linked() && !moved) {
    if (probe_ == Probe::overdue || probe_ == Probe::wanted) context_.quota.leave_line(place_in_line_);
    if (probe_ == Probe::sent) probe_ = Probe::overdue;
    if (probe_ == Probe::none) probe_ = Probe::wanted;
    channel_->schedule();
  }
  const bool in_the_way = moves_payload() && (placed_ > 0 || context_.quota.has_line());
  if (!in_the_way || moved) still_since_ = never;
  if (!in_the_way) return false;
  still_since_ = std::min(still_since_, now);
  return now >= deadline_after(still_since_, limit);
}

}  // namespace longarm::detail
