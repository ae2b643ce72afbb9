#include "client/request/request_queue.hpp"

#include "base/text.hpp"

namespace longarm::detail {

using wire::MessageType;

Error Request::with_fate(const Error& why, bool may_have_run) {
  return {why.errc(), fmt::format("{} ({})", why.what(), may_have_run ? "it may have run" : "it was not sent"),
          may_have_run};
}

void Request::on_lost(const Error& why) { fail(giving_up ? *error : with_fate(why, sent)); }

template <class Encode>
bool RequestQueue::send(link::Channel& channel, MessageType type, Encode encode) {
  const wire::Header header{.type = type, .id = last_id_ + 1};
  wire::MessageSpace space;
  wire::Writer out(space);
  header.encode(out);
  encode(out);
  if (!channel.send(out.written())) return false;
  ++last_id_;
  if (type == MessageType::call || type == MessageType::atomic) {
    ++data_out_;
  } else {
    control_out_ = header;
  }
  return true;
}

bool RequestQueue::reserve_receive(link::Channel& channel, std::uint32_t leave) const {
  if (channel.receives() > unanswered() || channel.promise_receives(1, leave)) return true;
  channel.keep_receives(unanswered());
  channel.wait_for(link::Resource::receives);
  return false;
}

void RequestQueue::pump(link::Channel& channel, DeviceQueues& queues) {
  for (Task& task : finishing_) static_cast<Request&>(task).finish(channel);
  const bool has_control = !opens_.empty() || !closes_.empty() || !cancels_.empty();
  if (!control_out_ && has_control) send_control(channel, queues);
  // Slow calls leave some of the receives to control requests, which may be needed to cancel them.
  while (!waiting_.empty() && data_out_ + 1 < credits_ && reserve_receive(channel, queues.size.receives / 8) &&
         send_request(static_cast<Request&>(waiting_.front()), channel, queues)) {
  }
  if (!control_out_ && !waiting_.empty()) send_control(channel, queues);
  channel.keep_receives(unanswered());
}

void RequestQueue::send_control(link::Channel& channel, DeviceQueues& queues) {
  const bool may_open = !opens_.empty() && !opens_held_;
  const bool needs_credits = next_credit_request() != never && Clock::now() >= next_credit_request();
  if ((cancels_.empty() && closes_.empty() && !may_open && !needs_credits) || !reserve_receive(channel, 0)) return;

  if (!cancels_.empty()) {
    send_ids(channel, MessageType::cancel, cancels_);
  } else if (!closes_.empty()) {
    send_ids(channel, MessageType::close, closes_);
  } else if (may_open) {
    send_request(static_cast<Request&>(opens_.front()), channel, queues);
  } else {
    std::uint32_t wanted = 0;
    for (auto next = waiting_.begin(); next != waiting_.end() && credits_ + wanted < wire::default_credits; ++next)
      ++wanted;
    send(channel, MessageType::credits, [&](wire::Writer& out) { out.put(wanted); });
  }
}

void RequestQueue::send_ids(link::Channel& channel, MessageType type, std::vector<std::uint64_t>& ids) {
  const auto first = ids.end() - static_cast<std::ptrdiff_t>(std::min(ids.size(), wire::IdList::most));
  const wire::IdList list{{first, ids.end()}};
  if (send(channel, type, [&](wire::Writer& out) { list.encode(out); })) ids.erase(first, ids.end());
}

// Returns true if the request has left the head of its list.
bool RequestQueue::send_request(Request& request, link::Channel& channel, DeviceQueues& queues) {
  try {
    if (!request.prepare(channel, queues)) return false;
  } catch (const Error& error) {
    request.give_up(error);
    return true;
  }
  if (!send(channel, request.type, [&](wire::Writer& out) { request.encode(out); })) return false;
  request.id = last_id_;
  request.sent = true;
  sent_.push_back(request);
  return true;
}

void RequestQueue::on_message(ConstBytes message, link::Channel& channel) {
  wire::Reader in(message);
  const wire::Header header = wire::Header::decode(in);
  const bool is_control = control_out_ && control_out_->id == header.id && control_out_->type == header.type;
  if (is_control && header.type != MessageType::open) {
    if (header.type == MessageType::credits) {
      const std::uint32_t granted = header.status == 0 ? in.get<std::uint32_t>() : 0;
      credits_ += std::min(granted, wire::default_credits - credits_);
      if (granted == 0) ask_for_credits_after_ = Clock::now() + 250ms;
    }
    control_out_.reset();
    return channel.keep_receives(unanswered());
  }

  for (Task& task : sent_) {
    auto& request = static_cast<Request&>(task);
    if (request.id != header.id || request.type != header.type) continue;
    if (header.status == 0) {
      request.on_reply(in);
    } else {
      const wire::Failure failure = wire::Failure::decode(in);
      request.on_refusal({static_cast<Errc>(header.status), printable(failure.message), failure.may_have_run},
                         failure.needed);
    }
    request.sent = false;
    is_control ? control_out_.reset() : static_cast<void>(--data_out_);
    return channel.keep_receives(unanswered());
  }
  fail(Errc::protocol, "the server answered a request that wasn't made");
}

void RequestQueue::reset() {
  closes_.clear();
  cancels_.clear();
  credits_ = wire::initial_credits;
  data_out_ = 0;
  control_out_.reset();
}

}  // namespace longarm::detail
