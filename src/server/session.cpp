#include "server/session.hpp"

#include "base/log.hpp"

namespace longarm::detail {

using wire::MessageType;

Session::Session(const SessionContext& context, ServerLane& lane, Admission& admission)
    : context_(context),
      lane_(lane),
      slot_(std::move(admission.slot)),
      peer_(admission.request->peer_address()),
      handles_({id(), peer_.to_string()}),
      local_offers_(context.tickets, context.host, peer_),
      watcher_(context.catalog.watches(),
               [&context, session_id = id()] { context.visit(session_id, &Session::on_watch_fired); }),
      outbox_(&channel_),
      calls_(context.calls, outbox_, &channel_),
      channel_(lane.lane(), *this,
               {.send_slots = admission.send_slots,
                .initiator_depth = admission.answer.server_read_depth,
                .responder_depth = admission.answer.read_depth,
                .receives = wire::initial_credits,
                .most_receives = lane.most_credits()},
               [&](const fabric::QueuePairConfig& config) {
                 return admission.request->accept(config, admission.answer.encode());
               }) {
  channel_.queue_pair().start(admission.answer.server_read_depth, admission.hello.autonomous);
}

void Session::expel(std::string_view reason) {
  if (channel_.is_closed()) return;
  log(LogLevel::warning, "dropping client {}: {}", peer_.to_string(), reason);
  context_.counters.add(&ServerCounters::clients_dropped);
  channel_.close(std::string(reason));
}

void Session::expel_if_stalled(TimePoint now, Duration limit) {
  if (calls_.stalled(now, limit)) expel("its call's payload has stalled in memory that others need");
}

void Session::on_message(ConstBytes message) {
  if (outbox_.expect_reply() > channel_.receives()) return expel("it sent more requests than it has credits for");
  wire::Header header;
  try {
    wire::Reader in(message);
    header = wire::Header::decode(in);
    serve(header, in);
  } catch (const Error& error) {
    if (error.errc() == Errc::protocol) return expel(error.what());
    if (header.type == MessageType::call) context_.counters.add(&ServerCounters::calls_failed);
    outbox_.put_failure(header.type, header.id, error);
  }
  channel_.schedule();
}

// A reply has the header of its request.
void Session::serve(const wire::Header& header, wire::Reader& in) {
  const auto answer = [&](auto... fields) { outbox_.put(header, [&](wire::Writer& out) { (out.put(fields), ...); }); };
  if (header.status != 0) fail(Errc::protocol, "a request has a status");
  switch (header.type) {
    case MessageType::call:
      return calls_.take(header.id, wire::CallRequest::decode(in));
    case MessageType::atomic:
      return answer(run_atomic(wire::AtomicRequest::decode(in)));
    case MessageType::open:
    case MessageType::open_folder:
      return open(header, wire::OpenRequest::decode(in));
    case MessageType::close:
      for (const std::uint64_t id : wire::IdList::decode(in).ids) handles_.close(id);
      return answer();
    case MessageType::cancel:
      calls_.cancel(wire::IdList::decode(in).ids);
      return answer();
    case MessageType::credits:
      return outbox_.put(header, [&](wire::Writer& out) { grant(wire::Credits::decode(in)).encode(out); });
    case MessageType::subscribe:
      subscribed_ = may_have_notice_ = true;
      return answer();
    case MessageType::offer_rings:
      if (!lane_.lane().domain().capabilities().takes_rings) fail(Errc::not_supported, "only tcp has rings");
      return outbox_.put(header,
                         [&](wire::Writer& out) { local_offers_.offer_rings(in.get<std::uint64_t>()).encode(out); });
    case MessageType::start_rings:
      start_rings();
      return answer();
    case MessageType::links: {
      wire::LinksReply links = context_.server.links();
      if (peer_.is_loopback()) links.addresses.clear();
      return outbox_.put(header, [&](wire::Writer& out) { links.encode(out); });
    }
    case MessageType::disconnect:
      return disconnect_others(header, wire::IdList::decode(in));
    case MessageType::notice:
      fail(Errc::protocol, "it sent a notice, which only a server may");
  }
  fail(features_agreed_ ? Errc::not_supported : Errc::protocol, "a request is of type {}, unknown to Longarm {}",
       static_cast<unsigned>(header.type), version());
}

void Session::open(const wire::Header& header, const wire::OpenRequest& request) {
  const bool is_folder = header.type == MessageType::open_folder;
  const Catalog::Query query{request.name, request.after, request.watch ? &watcher_ : nullptr};
  try {
    if (!is_folder) return open_region(header, request, query);
    Catalog& catalog = context_.catalog;
    const FolderRef folder =
        request.region_id != 0 ? catalog.find_folder(request.region_id) : catalog.find_folder(query);
    handles_.add(folder);
    outbox_.put(header, [&](wire::Writer& out) { wire::FolderReply{folder->id, folder->listing.size()}.encode(out); });
  } catch (const Error& error) {
    if (error.errc() != Errc::not_found || !request.watch) throw;
    const std::uint64_t hash = is_folder ? Watches::hash_of_folder(request.name) : wire::name_hash(request.name);
    outbox_.put_failure(header.type, header.id, {error.errc(), error.what(), false, watcher_.covers(hash) ? 1U : 0U});
  }
}

ExportRef Session::hold_region(const wire::OpenRequest& request, const Catalog::Query& query) {
  // One that is revoked between the two steps is gone from the catalog at the next look.
  while (true) {
    const Catalog& catalog = context_.catalog;
    ExportRef region = request.region_id != 0 ? catalog.find_region(request.region_id) : catalog.find_region(query);
    if (request.first_segment > 0 && !handles_.region(region->id())) {
      fail(Errc::protocol, "it asked for more keys of a region that it doesn't have open");
    }
    if (request.first_segment > 0 || handles_.add(region)) return region;
  }
}

void Session::open_region(const wire::Header& header, const wire::OpenRequest& request, const Catalog::Query& query) {
  const ExportRef region = hold_region(request, query);
  try {
    const RegionMemory& memory = region->memory();
    if (memory.file_has_changed()) fail(Errc::stale, "the region's file has changed since the server mapped it");
    memory::Domain& domain = lane_.lane().domain();
    const std::optional<std::string> gpu_obstacle = region->gpu_obstacle(domain);
    const bool reachable = !gpu_obstacle || gpu_obstacle->empty();
    // The first release wouldn't read the obstacle.
    if (!reachable && !request.host) fail(Errc::not_supported, "{}; use the tcp transport", *gpu_obstacle);
    const auto pieces = reachable ? std::span(region->keys(domain).pieces()) : std::span<const memory::Keys::Piece>();
    if (request.first_segment > 0 && request.first_segment >= pieces.size()) {
      fail(Errc::protocol, "it asked for keys that its region doesn't have");
    }
    wire::OpenReply opened{
        .region_id = region->id(),
        .size = memory.bytes.size(),
        .address = reinterpret_cast<std::uintptr_t>(memory.bytes.data()),
        .writable = memory.access == Access::read_write,
        .digest = region->digest(),
        .local = request.wants_local ? local_offers_.offer(region, request.host) : wire::LocalOffer(),
        .segments{},
        .host = context_.host,
        .gpu_obstacle = gpu_obstacle};
    if (!reachable) opened.segments.push_back({memory.bytes.size(), 0});
    const std::size_t end = std::min(pieces.size(), request.first_segment + wire::OpenReply::most_segments);
    for (std::size_t index = request.first_segment; index < end; ++index) {
      opened.segments.push_back(
          {static_cast<std::uint64_t>(pieces[index].end - memory.bytes.data()), pieces[index].remote_key});
    }
    outbox_.put(header, [&](wire::Writer& out) { opened.encode(out); });
  } catch (const Error&) {
    if (request.first_segment == 0) handles_.close(region->id());
    throw;
  }
}

wire::Credits Session::grant(const wire::Credits& wanted) {
  wire::Credits granted{.count = lane_.grant(channel_, wanted.count)};
  if (granted.count > 0) slot_->show([&](ConnectionInfo& info) { info.credits = channel_.receives(); });
  if (wanted.features) {
    features_agreed_ = true;
    granted.features = wire::feature::all;
  }
  return granted;
}

std::uint64_t Session::run_atomic(const wire::AtomicRequest& request) {
  const RegionMemory& memory = handles_.memory(request.region_id);
  if (memory.access != Access::read_write) fail(Errc::access_denied, "the region is read-only");
  if (memory.kind == RegionMemory::Kind::gpu) fail(Errc::not_supported, "a region on a GPU has no atomics");
  if (request.offset > memory.bytes.size() || memory.bytes.size() - request.offset < sizeof(std::uint64_t)) {
    fail(Errc::out_of_range, "offset {} is past the end of the region", request.offset);
  }
  std::byte* const target = memory.bytes.data() + request.offset;
  if (reinterpret_cast<std::uintptr_t>(target) % sizeof(std::uint64_t) != 0) {
    fail(Errc::invalid_argument, "offset {} isn't on an 8-byte boundary of the server's memory", request.offset);
  }
  context_.counters.add(&ServerCounters::atomics);
  return request.apply(target);
}

void Session::start_rings() {
  channel_.queue_pair().add_rings(local_offers_.take_rings());
  slot_->show([](ConnectionInfo& info) { info.shared_memory = true; });
}

// A connection's ID is known only to its own client.
void Session::disconnect_others(const wire::Header& header, const wire::IdList& sessions) {
  const auto answer = [header](Session& session) {
    session.outbox_.put(header, [](wire::Writer&) {});
    session.channel_.schedule();
  };
  context_.server.start_disconnecting(
      sessions.ids, {nullptr, [visit = context_.visit, own = id(), answer](void*) { visit(own, answer); }});
}

void Session::on_watch_fired() {
  may_have_notice_ = true;
  channel_.schedule();
}

// A watch is set, and its `not_found` put in the outbox, in one step of this thread. So the notice follows it.
void Session::send_notice() {
  if (!subscribed_ || outbox_.has_notice()) return;
  may_have_notice_ = false;
  const wire::IdList fired{watcher_.take_fired(wire::IdList::most)};
  if (fired.ids.empty()) return;
  subscribed_ = false;
  outbox_.put({.type = MessageType::notice}, [&](wire::Writer& out) { fired.encode(out); });
}

bool Session::pump() {
  outbox_.open();  // Queued replies leave before payloads can take every slot.
  if (may_have_notice_) send_notice();
  calls_.pump();
  outbox_.close();
  return !outbox_.empty() || calls_.waits_for_channel();
}

void Session::on_closed() {
  log(LogLevel::debug, "client {} has gone: {}", peer_.to_string(), channel_.close_reason().detail);
  context_.destroy(id());
}

}  // namespace longarm::detail
