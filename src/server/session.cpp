#include "server/session.hpp"

#include "base/log.hpp"
#include "server/worker.hpp"

namespace longarm::detail {

using wire::MessageType;

Session::Session(Worker& worker, ServerLane& lane, Admission& admission)
    : worker_(worker),
      lane_(lane),
      slot_(std::move(admission.slot)),
      peer_(admission.request->peer_address()),
      calls_(worker, *this),
      channel_(lane.lane, *this,
               {.send_slots = admission.send_slots,
                .initiator_depth = admission.answer.server_read_depth,
                .responder_depth = admission.answer.read_depth,
                .receives = wire::initial_credits},
               [&](const fabric::QueuePairConfig& config) {
                 return admission.request->accept(config, admission.answer.encode());
               }) {
  channel_.queue_pair().start(admission.answer.server_read_depth, admission.hello.autonomous);
}

Session::~Session() {
  lane_.common_credits += channel_.receives() - wire::initial_credits;
  if (ticket_ != 0) worker_.state().tickets.redeem(ticket_);
}

bool Session::has_revoked_region() const {
  return std::any_of(opened_.begin(), opened_.end(), [](const auto& entry) { return entry.second.region->revoked(); });
}

void Session::expel(std::string_view reason) {
  if (channel_.is_closed()) return;
  log(LogLevel::warning, "dropping client {}: {}", peer_.to_string(), reason);
  worker_.counters().add(&ServerCounters::clients_dropped);
  channel_.close(std::string(reason));
}

void Session::expel_if_stalled(TimePoint now) {
  if (calls_.stalled(channel_, now, worker_.state().options.payload_timeout)) {
    expel("its call's payload has stalled while other calls wait for the memory");
  }
}

void Session::on_message(ConstBytes message) {
  if (++unanswered_ > channel_.receives()) return expel("it sent more requests than it has credits for");
  wire::Header header;
  try {
    wire::Reader in(message);
    header = wire::Header::decode(in);
    serve(header, in);
  } catch (const Error& error) {
    if (error.errc() == Errc::protocol) return expel(error.what());
    if (header.type == MessageType::call) worker_.counters().add(&ServerCounters::calls_failed);
    refuse(header.type, header.id, error);
  }
  schedule();
}

void Session::serve(const wire::Header& header, wire::Reader& in) {
  const auto answer = [&](auto... fields) {
    reply(header.type, header.id, [&](wire::Writer& out) { (out.put(fields), ...); });
  };
  if (header.status != 0) fail(Errc::protocol, "a request has a status");
  switch (header.type) {
    case MessageType::call:
      return calls_.take(header.id, wire::CallRequest::decode(in));
    case MessageType::atomic:
      return answer(run_atomic(wire::AtomicRequest::decode(in)));
    case MessageType::open:
      return open(header.id, wire::OpenRequest::decode(in));
    case MessageType::close:
      close(wire::IdList::decode(in));
      return answer();
    case MessageType::cancel:
      for (const std::uint64_t id : wire::IdList::decode(in).ids) calls_.cancel(id);
      return answer();
    case MessageType::credits:
      return answer(grant(in.get<std::uint32_t>()));
    default:
      break;
  }
  fail(Errc::protocol, "a request is of unknown type {}", static_cast<unsigned>(header.type));
}

void Session::open(std::uint32_t id, const wire::OpenRequest& request) {
  const Catalog& catalog = worker_.state().catalog;
  const std::shared_ptr<Export> region =
      request.region_id != 0 ? catalog.find(request.region_id) : catalog.find(request.name);
  const RegionMemory& memory = region->memory();
  const auto& pieces = region->pin().keys(lane_.lane.domain()).pieces();
  if (request.first_segment > 0 && (request.first_segment >= pieces.size() || !opened_.contains(region->id()))) {
    fail(Errc::protocol, "it asked for keys that its region doesn't have");
  }

  wire::OpenReply opened{.region_id = region->id(),
                         .size = memory.bytes.size(),
                         .address = reinterpret_cast<std::uintptr_t>(memory.bytes.data()),
                         .writable = memory.access == Access::read_write,
                         .digest = memory.digest,
                         .local = request.wants_local ? offer_locally(region) : wire::LocalOffer(),
                         .segments{}};
  const std::size_t end = std::min(pieces.size(), request.first_segment + wire::OpenReply::most_segments);
  for (std::size_t index = request.first_segment; index < end; ++index) {
    opened.segments.push_back(
        {static_cast<std::uint64_t>(pieces[index].end - memory.bytes.data()), pieces[index].remote_key});
  }
  if (request.first_segment == 0) {
    Opened& entry = opened_[region->id()];
    entry.region = region;
    ++entry.count;
  }
  reply(MessageType::open, id, [&](wire::Writer& out) { opened.encode(out); });
}

wire::LocalOffer Session::offer_locally(const std::shared_ptr<Export>& region) {
  using State = wire::LocalOffer::State;
  if (!worker_.state().offers_local()) return {.state = State::turned_off};
  if (!region->memory().file) return {.state = State::wrapped};
  Tickets& tickets = worker_.state().tickets;
  tickets.redeem(ticket_);
  ticket_ = tickets.issue(region);
  return {State::offered, tickets.socket_name(), ticket_, region->status_slot()};
}

void Session::close(const wire::IdList& regions) {
  for (const std::uint64_t id : regions.ids) {
    const auto found = opened_.find(id);
    if (found == opened_.end()) fail(Errc::protocol, "it closed a region that it doesn't have open");
    if (--found->second.count == 0) opened_.erase(found);
  }
}

std::uint32_t Session::grant(std::uint32_t wanted) {
  const std::uint32_t before = channel_.receives();
  // Each gets at most half of what is left, so that the first few can't take it all.
  const std::uint32_t count = std::min({wanted, channel_.most_receives() - before, (lane_.common_credits + 1) / 2});
  if (!channel_.promise_receives(count)) return 0;
  lane_.common_credits -= count;
  slot_->show_credits(channel_.receives());
  return count;
}

std::uint64_t Session::run_atomic(const wire::AtomicRequest& request) {
  const auto found = opened_.find(request.region_id);
  if (found == opened_.end()) fail(Errc::stale, "the region isn't open");
  const RegionMemory& memory = found->second.region->memory();
  if (memory.access != Access::read_write) fail(Errc::access_denied, "the region is read-only");
  if (request.offset > memory.bytes.size() || memory.bytes.size() - request.offset < sizeof(std::uint64_t)) {
    fail(Errc::out_of_range, "offset {} is past the end of the region", request.offset);
  }
  std::byte* const target = memory.bytes.data() + request.offset;
  if (reinterpret_cast<std::uintptr_t>(target) % sizeof(std::uint64_t) != 0) {
    fail(Errc::invalid_argument, "offset {} isn't on an 8-byte boundary of the server's memory", request.offset);
  }
  worker_.counters().add(&ServerCounters::atomics);
  return request.apply(target);
}

void Session::refuse(MessageType type, std::uint32_t id, const Error& error, std::uint64_t needed) {
  const wire::Failure failure{.may_have_run = error.may_have_run(), .needed = needed, .message = error.what()};
  reply(
      type, id, [&](wire::Writer& out) { failure.encode(out); }, static_cast<std::uint16_t>(error.errc()));
}

void Session::queue(ConstBytes message) {
  if (pumping_calls_ && outbox_.empty() && channel_.send(message)) {
    --unanswered_;
    return;
  }
  std::array<char, sizeof(std::uint16_t)> length{};
  wire::Writer(length).put(static_cast<std::uint16_t>(message.size()));
  outbox_.append(length.data(), length.size()).append(message.text());
}

void Session::send_replies() {
  std::size_t sent = 0;
  for (wire::Reader queued(outbox_); !queued.empty(); --unanswered_) {
    const ConstBytes message = queued.get_sized();
    if (!channel_.send(message)) break;
    sent += sizeof(std::uint16_t) + message.size();
  }
  outbox_.erase(0, sent);
  if (outbox_.empty() && outbox_.capacity() > 4 * wire::max_message_size) outbox_.shrink_to_fit();
}

bool Session::pump() {
  if (!outbox_.empty()) send_replies();  // Before payloads can take every slot.
  pumping_calls_ = true;
  calls_.pump(channel_);
  pumping_calls_ = false;
  return !outbox_.empty() || !calls_.empty();
}

void Session::on_closed() {
  log(LogLevel::debug, "client {} has gone: {}", peer_.to_string(), channel_.close_reason().detail);
  worker_.forget(id());
}

}  // namespace longarm::detail
