#include "server/session.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::detail {

using wire::MessageType;

namespace {

std::string describe_token(const Credential& credential) {
  if (!credential.secret) return "no token";
  return credential.tenant->has_every_right() ? "the server's own token" : "token " + quote(credential.tenant->name);
}

}  // namespace

Session::Session(const SessionContext& context, ServerQueues& shared_queues, Counters& counters,
                 AdmittedClient& admission)
    : context_(context),
      shared_queues_(shared_queues),
      slot_(std::move(admission.slot)),
      peer_(admission.request->peer_address()),
      credential_(admission.credential),
      counters_(counters),
      handles_({id(), peer_.to_string(), credential_.tenant->name}, context.catalog),
      local_offers_(context.tickets, context.host, peer_),
      watcher_(context.catalog.watches(),
               [&context, session_id = id()] { context.visit(session_id, &Session::on_watch_fired); }),
      outbox_(&channel_),
      calls_(context.calls, credential_, counters_, outbox_, &channel_,
             !admission.hello.autonomous && !shared_queues.shared_queues().domain().capabilities().autonomous),
      channel_(shared_queues.shared_queues(), *this,
               {.send_slots = admission.send_slots,
                .initiator_depth = admission.answer.server_read_depth,
                .responder_depth = admission.answer.read_depth,
                .receives = wire::initial_credits,
                .most_receives = shared_queues.most_credits()},
               [&](const fabric::QueuePairConfig& config) {
                 // Before the answer leaves, so that a client that has connected is always in the count.
                 counters.add(&ServerCounters::connections_accepted);
                 return admission.request->accept(config, admission.answer.encode());
               }) {
  channel_.queue_pair().start(admission.answer.server_read_depth, admission.hello.autonomous);
}

void Session::expel(std::string_view reason) {
  if (channel_.is_closed()) return;
  log(LogLevel::warning, "dropping client {}: {}", peer_.to_string(), reason);
  counters_.add(&ServerCounters::clients_dropped);
  channel_.close(std::string(reason));
}

void Session::expel_if_stalled(TimePoint now, Duration limit) {
  if (calls_.stalled(now, limit)) expel("its call's payload has stalled in memory that others need");
}

bool Session::follow(const Policy& policy) {
  const auto leave = [&](std::string_view why) {
    log(LogLevel::info, "cutting off {} with {}: {}", peer_.to_string(), describe_token(credential_), why);
    return false;
  };
  const std::shared_ptr<const Tenant> tenant = policy.successor_of(credential_);
  if (!tenant) return leave("that no longer lets it in");
  credential_.tenant = tenant;
  if (tenant->has_every_right()) return true;
  for (const auto& [region_id, handle] : handles_.all()) {
    if (handle.region && context_.catalog.access_to(*handle.region, *tenant) < handle.grant->access)
      return leave("it has lost its right to a region that it has open");
  }
  return calls_.are_all_allowed() || leave("it has lost its right to a call that is under way");
}

void Session::note_refusal(std::string_view why) {
  counters_.add(&ServerCounters::requests_refused);
  log(LogLevel::warning, "refused a request from {} with {}: {}", peer_.to_string(), describe_token(credential_), why);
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
    if (error.errc() == Errc::access_denied) note_refusal(error.what());
    if (header.type == MessageType::call) counters_.add(&ServerCounters::calls_failed);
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
      if (!shared_queues_.shared_queues().domain().capabilities().takes_rings)
        fail(Errc::not_supported, "only tcp has rings");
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
  fail(Errc::protocol, "a request is of the unknown type {}", static_cast<unsigned>(header.type));
}

void Session::open(const wire::Header& header, const wire::OpenRequest& request) {
  const bool is_folder = header.type == MessageType::open_folder;
  const Catalog::Query query{credential_.tenant, request.name, request.after, request.watch ? &watcher_ : nullptr};
  try {
    if (!is_folder) return open_region(header, request, query);
    Catalog& catalog = context_.catalog;
    const FolderRef folder =
        request.region_id != 0 ? catalog.find_folder(request.region_id, query) : catalog.find_folder(query);
    handles_.add(folder, request.name);
    outbox_.put(header, [&](wire::Writer& out) { wire::FolderReply{folder->id, folder->listing.size()}.encode(out); });
  } catch (const Error& error) {
    // The client is told the same as if the name didn't exist. Looking for a folder as a region is routine.
    if (error.errc() == Errc::not_found && request.after == 0 && !query.tenant->access_to(request.name) &&
        context_.catalog.has(request.name, is_folder)) {
      note_refusal("it may not read " + quote(request.name));
    }
    if (error.errc() != Errc::not_found || !request.watch) throw;
    const std::uint64_t hash = is_folder ? Watches::hash_of_folder(request.name) : wire::name_hash(request.name);
    outbox_.put_failure(header.type, header.id, {error.errc(), error.what(), false, watcher_.covers(hash) ? 1U : 0U});
  }
}

std::pair<ServedRegionRef, std::shared_ptr<Grant>> Session::hold_region(const wire::OpenRequest& request,
                                                                        const Catalog::Query& query) {
  Catalog& catalog = context_.catalog;
  if (request.first_segment > 0) {
    if (!handles_.has_region(request.region_id))
      fail(Errc::protocol, "it asked for more keys of a region that it doesn't have open");
    const OpenHandles::Handle& handle = handles_.live_region(request.region_id);
    return {handle.region, handle.grant};
  }
  // One that is revoked between the two steps is gone from the catalog at the next look.
  while (true) {
    const Catalog::Found found =
        request.region_id != 0 ? catalog.find_region(request.region_id, query) : catalog.find_region(query);
    if (auto granted = handles_.add(found, *query.tenant)) return {found.region, std::move(granted)};
  }
}

void Session::open_region(const wire::Header& header, const wire::OpenRequest& request, const Catalog::Query& query) {
  const auto [region, granted] = hold_region(request, query);
  if (request.first_segment == 0) granted->usage->opens.fetch_add(1, std::memory_order_relaxed);
  const memory::Domain& domain = shared_queues_.shared_queues().domain();
  if (request.first_segment == 0 && region->is_mapped_when_open() && domain.capabilities().needs_registration &&
      granted->pin->known_keys(domain.serial()) == nullptr) {
    return register_and_answer(header, request, region, granted);
  }
  answer_open(header, request, region, granted);
}

// Registering a file reads all of it from the disk.
void Session::register_and_answer(const wire::Header& header, const wire::OpenRequest& request,
                                  const ServedRegionRef& region, const std::shared_ptr<Grant>& granted) {
  const auto answer = [header, id = region->id(), wants_local = request.wants_local, host = request.host](
                          Session& session, const std::optional<Error>& failure) {
    if (!session.handles_.has_region(id)) return session.expel("it closed a region that it was still opening");
    const OpenHandles::Handle handle = session.handles_.all().at(id);
    try {
      if (failure || handle.region->revoked()) {
        session.handles_.close(id);
        throw failure.value_or(Error(Errc::stale, "the region has been revoked"));
      }
      wire::OpenRequest asked;
      asked.wants_local = wants_local;
      asked.host = host;
      session.answer_open(header, asked, handle.region, handle.grant);
    } catch (const Error& error) {
      session.outbox_.put_failure(header.type, header.id, error);
    }
    session.channel_.schedule();
  };
  context_.server.run_in_background([answer, region = region, granted, visit = context_.visit, own = id(),
                                     domain = shared_queues_.shared_queues().domain().shared_from_this()]() mutable {
    const Reclaimer::Scope runs_no_program_code;
    const ServedRegionRef held = std::move(region);
    std::optional<Error> failure;
    try {
      held->register_in(*granted, *domain);
    } catch (...) {
      failure = current_error("registering a file");
    }
    held->unmap_if_unused();  // Its client may have gone meanwhile.
    visit(own, [answer, failure](Session& session) { answer(session, failure); });
  });
}

void Session::answer_open(const wire::Header& header, const wire::OpenRequest& request, const ServedRegionRef& region,
                          const std::shared_ptr<Grant>& granted) {
  try {
    const RegionMemory& memory = *granted->memory;
    if (memory.file_has_changed()) fail(Errc::stale, "the region's file has changed since the server mapped it");
    memory::Domain& domain = shared_queues_.shared_queues().domain();
    const std::optional<std::string> gpu_obstacle = region->gpu_obstacle(*granted, domain);
    const bool reachable = !gpu_obstacle || gpu_obstacle->empty();
    const auto pieces =
        reachable ? std::span(granted->pin->keys(domain).pieces()) : std::span<const memory::Keys::Segment>();
    if (request.first_segment > 0 && request.first_segment >= pieces.size()) {
      fail(Errc::protocol, "it asked for keys that its region doesn't have");
    }
    wire::OpenReply opened{
        .region_id = region->id(),
        .size = memory.bytes.size(),
        .address = reinterpret_cast<std::uintptr_t>(memory.bytes.data()),
        .writable = granted->access == Access::read_write,
        .executable = region->executable(),
        .published = wire::to_wire(region->published()),
        .digest = region->digest(),
        .local = request.wants_local ? local_offers_.offer(region, granted, request.host) : wire::LocalOffer(),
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
  const wire::Credits granted{.count = shared_queues_.grant(channel_, wanted.count)};
  if (granted.count > 0) slot_->show([&](ConnectionInfo& info) { info.credits = channel_.receives(); });
  return granted;
}

std::uint64_t Session::run_atomic(const wire::AtomicRequest& request) {
  const OpenHandles::Handle& handle = handles_.live_region(request.region_id);
  const RegionMemory& memory = *handle.grant->memory;
  if (handle.grant->access != Access::read_write) fail(Errc::access_denied, "the region is read-only");
  if (memory.kind == RegionMemory::Kind::gpu) fail(Errc::not_supported, "a region on a GPU has no atomics");
  if (request.offset > memory.bytes.size() || memory.bytes.size() - request.offset < sizeof(std::uint64_t)) {
    fail(Errc::out_of_range, "offset {} is past the end of the region", request.offset);
  }
  std::byte* const target = memory.bytes.data() + request.offset;
  if (reinterpret_cast<std::uintptr_t>(target) % sizeof(std::uint64_t) != 0) {
    fail(Errc::invalid_argument, "offset {} isn't on an 8-byte boundary of the server's memory", request.offset);
  }
  counters_.add(&ServerCounters::atomics);
  handle.grant->usage->atomics.fetch_add(1, std::memory_order_relaxed);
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
  return !outbox_.empty() || calls_.waits_for_batch();
}

void Session::on_closed() {
  log(LogLevel::debug, "client {} has gone: {}", peer_.to_string(), channel_.close_reason().detail);
  context_.destroy(id());
}

}  // namespace longarm::detail
