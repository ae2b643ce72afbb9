#include "client/request/local_fetch.hpp"

namespace longarm::detail {
namespace {

constexpr const char* elsewhere = "the server is on another host, or in another network namespace";

// Anyone on this host can bind the socket that a server elsewhere names, to catch its ticket or pass off other memory.
bool shares_this_host(const Peer& peer, const wire::OpenReply& reply) {
  if (const std::uint64_t own = local::host_identity(); own != 0 && reply.host != 0) return own == reply.host;
  const std::optional<SocketAddress> server = HostAndPort::parse(peer.info().peer).numeric();
  if (!server) return false;
  return server->is_loopback() || std::ranges::any_of(host_addresses(), [&](const InterfaceAddress& own) {
           return own.address == server->with_port(0);
         });
}

}  // namespace

std::string LocalFetch::obstacle(Peer& peer, const wire::OpenReply& reply) {
  using State = wire::LocalOffer::State;
  const State state = reply.local.state;
  if (state == State::other_host || !shares_this_host(peer, reply)) return peer.why_not_local = elsewhere;
  if (state == State::offered) return {};
  if (state == State::wrapped && reply.gpu_obstacle)
    return "CUDA IPC can't share the region's memory, as with torch's expandable_segments";
  if (state == State::wrapped) return "the region is wrapped memory, which can't be shared";
  if (state == State::not_for_token) return "CUDA IPC would open more than the region, so a named token can't use it";
  if (state == State::no_descriptor)
    return "the server had no descriptor to spare for the region; raise its `ulimit -n`";
  return peer.why_not_local = "the server doesn't offer the local transport";
}

LocalFetch::LocalFetch(Peer& peer, const wire::LocalOffer& offer, std::uint64_t host, OnDone on_done, bool of_region)
    : peer_(peer),
      of_region_(of_region),
      on_done_(std::move(on_done)),
      at_once_(peer.scheduler().loop(), [this] { finish(); }) {
  if (of_region_) peer.requests().set_ticket_in_use(true);
  try {
    socket_ = local::present_ticket(offer.socket, offer.ticket);
    if (socket_) {
      watch_.emplace(peer.scheduler().loop(), socket_.get(), [this] { finish(); });
      return;
    }
    if (errno == ECONNREFUSED) {
      // Without the host's identity, a loopback address may be a tunnel to another.
      if (host == 0 || host != local::host_identity()) throw Error(Errc::no_device, elsewhere);
      throw Error(Errc::connection_lost, "the server has stopped");
    }
    if (errno != EAGAIN && errno != EPIPE) throw errno_error("reach the server's Unix socket");
  } catch (const Error& error) {
    failure_ = error;
  }
  at_once_.set(TimePoint());
}

LocalFetch::~LocalFetch() {
  if (of_region_) peer_.requests().set_ticket_in_use(false);
  peer_.schedule_if_connected();
}

void LocalFetch::finish() {
  std::optional<local::LocalDescriptors> descriptors;
  try {
    if (watch_) descriptors = local::receive_descriptors(socket_.get());
  } catch (const Error& error) {
    failure_ = error;
  }
  const OnDone on_done = std::move(on_done_);
  failure_ ? on_done(Error(*failure_)) : on_done(std::move(descriptors));
}

}  // namespace longarm::detail
