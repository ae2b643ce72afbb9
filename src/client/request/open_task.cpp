#include "client/request/open_task.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {

OpenTask::OpenTask(Engine& engine, std::shared_ptr<Peer> its_peer, std::string_view name, const OpenOptions& options)
    : Request(engine, std::move(its_peer), Kind::request, options.timeout, wire::MessageType::open),
      name_(name),
      waits_(options.wait),
      pause_(engine.loop(), [this] {
        peer->requests().add(*this);
        peer->schedule();
      }) {}

void OpenTask::reopen(OpenRegion& region) {
  Engine& engine = region.peer->engine();
  auto& task = engine.make<OpenTask>(engine, region.peer, region.info.name, OpenOptions());
  task.reopening_ = true;
  task.timeout = Duration::max();
  task.region_ = region.shared_from_this();
  region.segments.clear();
  region.peer->requests().add(task);
  engine.watch(task, {}, true);
}

std::string OpenTask::activity() const {
  return fmt::format("{} region {}", waits_ ? "waiting for" : "opening", quote(name_));
}

bool OpenTask::wants_local() const {
  const Transport chosen = *engine().options().transport;
  return !region_ && (chosen == Transport::automatic || chosen == Transport::local);
}

void OpenTask::encode(wire::Writer& out) const {
  if (!region_) return wire::OpenRequest{.wants_local = wants_local(), .name = name_}.encode(out);
  wire::OpenRequest{
      .region_id = region_->info.id, .first_segment = static_cast<std::uint32_t>(region_->segments.size()), .name{}}
      .encode(out);
}

void OpenTask::on_reply(wire::Reader& in) {
  const wire::OpenReply reply = wire::OpenReply::decode(in);
  const bool asked_for_local = wants_local();
  if (!region_) {
    const Access access = reply.writable ? Access::read_write : Access::read;
    region_ = make_process_owned<OpenRegion>(
        peer->shared_from_this(), RegionInfo{name_, reply.size, access, reply.region_id, printable(reply.digest)});
  }
  take_keys(reply);
  if (giving_up) return end();
  if (!asked_for_local) return fetch_more_keys();

  if (reply.local.state == wire::LocalOffer::State::offered) return fetch_descriptors(reply.local);
  const bool wrapped = reply.local.state == wire::LocalOffer::State::wrapped;
  go_without_local({Errc::no_device, wrapped ? "the region is wrapped memory, which can't be shared"
                                             : "the server doesn't offer the local transport"});
}

void OpenTask::take_keys(const wire::OpenReply& reply) {
  constexpr std::size_t most_segments = 1U << 24U;
  std::vector<wire::Segment>& segments = region_->segments;
  if (reply.region_id != region_->info.id || reply.size != region_->info.size || segments.size() > most_segments ||
      (!segments.empty() && reply.segments.front().end <= segments.back().end)) {
    longarm::fail(Errc::protocol, "the server's account of region {} makes no sense", quote(name_));
  }
  region_->held = true;
  region_->address = reply.address;
  segments.insert(segments.end(), reply.segments.begin(), reply.segments.end());
}

void OpenTask::fetch_more_keys() {
  if (region_->local || region_->segments.empty() || region_->segments.back().end == region_->info.size) {
    region_->ready = true;
    end();
  } else {
    peer->requests().add(*this);
  }
  peer->schedule();
}

void OpenTask::fetch_descriptors(const wire::LocalOffer& offer) {
  try {
    socket_ = local::present_ticket(offer.socket, offer.ticket);
    if (!socket_) {
      if (errno == ECONNREFUSED)
        longarm::fail(Errc::no_device, "the server is on another host, or in another network namespace");
      if (errno == EAGAIN || errno == EPIPE) return start_over();  // It is busy.
      throw errno_error("reach the server's Unix socket");
    }
    watch_.emplace(engine().loop(), socket_.get(), [this, slot = offer.status_slot] { map_region(slot); });
    peer->requests().hold_opens(true);
    peer->requests().park(*this);
  } catch (const Error& why) {
    go_without_local(why);
  }
}

void OpenTask::map_region(std::uint32_t slot) {
  try {
    const std::optional<local::LocalDescriptors> descriptors = local::receive_descriptors(socket_.get());
    stop_fetching();
    if (!descriptors) return start_over();  // The server is busy, or the region has just gone.
    region_->local.emplace(*descriptors, region_->info, slot);
    fetch_more_keys();
  } catch (const Error& why) {
    go_without_local(why);
  }
}

void OpenTask::stop_fetching() {
  if (watch_) peer->requests().hold_opens(false);
  watch_.reset();
  socket_ = {};
}

void OpenTask::go_without_local(const Error& why) {
  stop_fetching();
  if (engine().options().transport == Transport::local) {
    fail(make_error(why.errc(), "cannot open region {} by the local transport: {}; use transport auto", quote(name_),
                    why.what()));
    return peer->schedule();
  }
  region_->why_not_local = why.what();
  fetch_more_keys();
}

void OpenTask::start_over() {
  stop_fetching();
  region_.reset();
  peer->requests().park(*this);
  pause_.set(backoff_.next());
}

void OpenTask::on_refusal(const Error& refusal, std::uint64_t /*needed*/) {
  if (giving_up) return end();
  if (region_) {
    region_->failure = refusal.errc() == Errc::stale ? region_->stale_error() : refusal;
    return fail(*region_->failure);
  }
  if (!waits_ || refusal.errc() != Errc::not_found) return fail(refusal);
  last_seen_ = refusal.what();
  if (Clock::now() - started >= 1s && !std::exchange(said_so_, true)) {
    log(LogLevel::info, "{} at {}: {}", activity(), peer->name(), last_seen_);
  }
  start_over();
}

void OpenTask::on_lost(const Error& why) {
  if (giving_up || reopening_ || kind == Kind::bound) return fail(giving_up ? *error : why);
  // Asking twice does no harm, and the connection may have ended unnoticed just before, as after a revoke.
  if (!waits_) kind = Kind::bound;
  sent = false;
  start_over();
}

void OpenTask::on_end() {
  pause_.cancel();
  stop_fetching();
  if (error && !reopening_) region_.reset();
}

}  // namespace longarm::detail
