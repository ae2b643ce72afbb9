#include "client/request/request_queue.hpp"

#include "base/text.hpp"

namespace longarm::detail {
namespace {

using wire::MessageType;

// Credits stay with their connection, so a burst of opens takes only so many of the server's.
constexpr std::uint32_t most_credits_for_opens = 32;

/// A server's status is untrusted, and may be no `Errc` at all.
Errc known_errc(std::uint16_t status) {
  return status <= static_cast<int>(Errc::closed) ? static_cast<Errc>(status) : Errc::system;
}

}  // namespace

template <class Encode>
bool RequestQueue::send(queues::Channel& channel, MessageType type, Credit credit, Encode encode) {
  LONGARM_INVARIANT(channel.receives() > expected() && (credit == Credit::data ? has_data_credit() : !control_out_));
  const wire::Header header{.type = type, .id = last_id_ + 1};
  wire::MessageSpace space;
  wire::Writer out(space);
  header.encode(out);
  encode(out);
  if (!channel.send(out.written())) return false;
  ++last_id_;
  if (credit == Credit::data) {
    ++data_out_;
  } else {
    control_out_ = header;
    control_sent_ = Clock::now();
  }
  return true;
}

bool RequestQueue::reserve_receive(queues::Channel& channel, std::uint32_t leave) const {
  if (channel.receives() > expected() || channel.promise_receives(1, leave)) return true;
  // A channel at its own limit is pumped by its next reply. In the line for the shared queues, it would end the others'
  // turn.
  if (channel.receives() == channel.most_receives()) return false;
  channel.keep_receives(expected());
  channel.wait_for(leave == 0 ? queues::Resource::control_receives : queues::Resource::receives);
  return false;
}

std::uint32_t RequestQueue::credits_wanted(std::uint32_t most) const {
  most = std::min(most, most_credits_ - credits_);
  std::uint32_t wanted = 0;
  for (auto call = calls_.begin(); call != calls_.end() && wanted < most; ++call) ++wanted;
  if (opens_.empty() || &opens_.front() == &opens_.back() || opens_.front().wants_ticket()) return wanted;
  for (auto open = opens_.begin(); open != opens_.end() && wanted < most && credits_ + wanted < most_credits_for_opens;
       ++open)
    ++wanted;
  return wanted;
}

void RequestQueue::pump(queues::Channel& channel, DeviceQueues& queues) {
  for (RequestTask& request : finishing_) request.finish(channel);
  if (has_control_work()) {
    send_on_data_credits(opens_, channel, queues);
    send_control(channel, queues);
  }
  if (!paused_) send_on_data_credits(calls_, channel, queues);
  if (!calls_.empty()) send_control(channel, queues);
  channel.keep_receives(expected());
}

// Slow calls leave some of the shared receives to control requests, which may be needed to cancel them.
void RequestQueue::send_on_data_credits(IntrusiveList<RequestTask>& waiting, queues::Channel& channel,
                                        DeviceQueues& queues) {
  while (!waiting.empty() && has_data_credit() && !waiting.front().wants_ticket() &&
         reserve_receive(channel, queues.size.receives / 8) &&
         send_request(waiting.front(), Credit::data, channel, queues)) {
  }
}

void RequestQueue::send_control(queues::Channel& channel, DeviceQueues& queues) {
  if (control_out_) return;
  if (needs_subscription() && cancels_.empty()) subscribe(channel, queues);
  if (control_out_) return;

  const bool may_open = !opens_.empty() && !(ticket_in_use_ && opens_.front().wants_ticket());
  const bool needs_credits = next_credit_request() != never && Clock::now() >= next_credit_request();
  if ((cancels_.empty() && closes_.empty() && controls_.empty() && !may_open && !needs_credits) ||
      !reserve_receive(channel, 0))
    return;

  if (!cancels_.empty()) {
    send_ids(channel, MessageType::cancel, cancels_);
  } else if (needs_credits) {
    const wire::Credits wanted{credits_wanted(most_credits_)};
    send(channel, MessageType::credits, Credit::control, [&](wire::Writer& out) { wanted.encode(out); });
  } else if (!controls_.empty()) {
    send(channel, controls_.front().type, Credit::control, controls_.front().encode);
  } else if (!closes_.empty()) {
    send_ids(channel, MessageType::close, closes_);
  } else if (send_request(opens_.front(), Credit::control, channel, queues) && !control_out_) {
    channel.schedule();  // It has ended unsent, and the next may go.
  }
}

// A notice holds its receive for as long as the wait lasts, so notices get at most half of the shared ones.
void RequestQueue::subscribe(queues::Channel& channel, const DeviceQueues& queues) {
  const std::uint32_t needed = expected() + 2;
  if (channel.receives() < needed && !channel.promise_receives(needed - channel.receives(), queues.size.receives / 2)) {
    return watches_.give_up_all();
  }
  subscribed_ = send(channel, MessageType::subscribe, Credit::control, [](wire::Writer&) {});
}

void RequestQueue::send_ids(queues::Channel& channel, MessageType type, std::vector<std::uint64_t>& ids) {
  const auto first = ids.end() - static_cast<std::ptrdiff_t>(std::min(ids.size(), wire::IdList::most));
  const wire::IdList list{{first, ids.end()}};
  if (send(channel, type, Credit::control, [&](wire::Writer& out) { list.encode(out); })) ids.erase(first, ids.end());
}

void RequestQueue::end_control(wire::Reader* reply) {
  const ControlRequest control = std::move(controls_.front());
  controls_.pop_front();
  control.on_reply(reply);
}

// Returns true if the request has left the head of its list.
bool RequestQueue::send_request(RequestTask& request, Credit credit, queues::Channel& channel, DeviceQueues& queues) {
  try {
    if (!request.prepare(channel, queues)) return request.ended();
  } catch (const Error& error) {
    request.give_up(error);
    return true;
  }
  if (!send(channel, request.type, credit, [&](wire::Writer& out) { request.encode(out); })) return false;
  if (data_out_ <= fabric::most_offers) request.offer_input(channel);
  request.id = last_id_;
  request.sent = true;
  if (request.type == MessageType::open) request.sent_at = Clock::now();
  sent_.push_back(request);
  return true;
}

void RequestQueue::on_message(ConstBytes message, queues::Channel& channel) {
  wire::Reader in(message);
  const wire::Header header = wire::Header::decode(in);
  if (header.type == MessageType::notice && subscribed_) {
    subscribed_ = false;
    for (const std::uint64_t hash : wire::IdList::decode(in).ids) watches_.changed(hash);
  } else if (control_out_ && control_out_->id == header.id && control_out_->type == header.type) {
    on_control_reply(header, in);
  } else {
    on_request_reply(header, in);
    --data_out_;
  }
  channel.keep_receives(expected());
}

void RequestQueue::note_round_trip(Clock::duration taken) {
  if (shortest_round_trip_.count() == 0 || taken < shortest_round_trip_) shortest_round_trip_ = taken;
}

void RequestQueue::on_control_reply(const wire::Header& header, wire::Reader& in) {
  const TimePoint now = Clock::now();
  note_round_trip(now - control_sent_);
  if (header.type == MessageType::credits) {
    const wire::Credits granted = header.status == 0 ? wire::Credits::decode(in) : wire::Credits();
    credits_ += std::min(granted.count, most_credits_ - credits_);
    if (granted.count == 0) ask_for_credits_after_ = now + 250ms;
  } else if (header.type == MessageType::open || header.type == MessageType::open_folder) {
    on_request_reply(header, in);
  } else if (!controls_.empty() && header.type == controls_.front().type) {
    end_control(header.status == 0 ? &in : nullptr);
  }
  control_out_.reset();
}

void RequestQueue::on_request_reply(const wire::Header& header, wire::Reader& in) {
  for (RequestTask& request : sent_) {
    if (request.id != header.id || request.type != header.type) continue;
    if (request.type == MessageType::open) note_round_trip(Clock::now() - request.sent_at);
    if (header.status == 0) {
      request.on_reply(in);
    } else {
      const wire::Failure failure = wire::Failure::decode(in);
      const Error refusal(known_errc(header.status), printable(failure.message), failure.may_have_run, failure.needed);
      const bool is_its_limit =
          refusal.errc() == Errc::host_limit || refusal.errc() == Errc::device_limit || refusal.errc() == Errc::system;
      request.on_refusal(is_its_limit ? refusal.with_origin(Origin::server) : refusal);
    }
    request.sent = false;
    return;
  }
  fail(Errc::protocol, "the server answered a request that wasn't made");
}

void RequestQueue::reset() {
  closes_.clear();
  cancels_.clear();
  controls_.clear();
  credits_ = wire::initial_credits;
  data_out_ = 0;
  control_out_.reset();
  shortest_round_trip_ = {};
  subscribed_ = false;
}

}  // namespace longarm::detail
