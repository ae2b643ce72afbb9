#include "client/rails/striper.hpp"

#include "base/host.hpp"
#include "base/log.hpp"
#include "client/engine.hpp"
#include "client/rails/rail_threads.hpp"
#include "memory/gpu/gpu.hpp"

namespace longarm::detail {
namespace {

constexpr auto time_between_looks_for_links = 5s;
constexpr auto redial_patience = 5s;

SocketAddress address_of(const ConnectionInfo& connection) { return *HostAndPort::parse(connection.peer).numeric(); }

unsigned streams_on_each(const ClientOptions& options, Transport transport, std::size_t links,
                         unsigned server_threads) {
  static const unsigned spare_cores = usable_cores() / 2;
  if (transport != Transport::tcp) return 1;
  return options.streams.value_or(
      std::clamp<unsigned>(std::min(spare_cores, server_threads) / static_cast<unsigned>(links), 1, 4));
}

}  // namespace

StripedTransfer::StripedTransfer(Striper& striper, std::shared_ptr<OpenRegion> its_region, fabric::Opcode opcode,
                                 const WaitOptions& options)
    : Task(its_region->peer->scheduler()), region(std::move(its_region)), striper_(striper) {
  if (!region->spread) region->spread = std::make_shared<StripedRegion>(region->info, striper.queue_);
  job_->opcode = opcode;
  job_->timeout = options.timeout.value_or(region->peer->network().options().timeout);
  job_->region = region->spread;
  job_->task = this;
}

void StripedTransfer::hold(ConstBytes bytes) {
  leases_.hold(region->peer->memory().pins, bytes);
  if (is_on_gpu(bytes)) job_->gpu = &memory::Gpu::of(bytes.data()).place();
}

void StripedTransfer::add(std::uint64_t offset, ConstBytes bytes) {
  hold(bytes);
  job_->untaken.add({offset, {const_cast<std::byte*>(bytes.data()), bytes.size()}});  // Only a read writes to it.
}

void StripedTransfer::set_runs(StridedRuns runs) {
  hold(runs.packed());
  job_->untaken.set_runs(std::move(runs));
}

Task& StripedTransfer::start() {
  region->copies.push_back(*this);
  striper_.add(job_);
  return *this;
}

void StripedTransfer::stop(const Error& why, Duration grace) {
  striper_.stop(*job_, why, grace, region->failure.has_value());
}

bool Striper::may_find_links(const Peer& peer) {
  const ClientOptions& options = peer.network().options();
  const ConnectionInfo connection = peer.info();
  return (options.all_links && !address_of(connection).is_loopback()) ||
         streams_on_each(options, connection.transport, 1, UINT_MAX) > 1;
}

std::shared_ptr<Striper> Striper::create(Peer& peer) {
  auto striper = std::make_shared<Striper>(peer);
  striper->wake_ = striper->waker();
  striper->rail_ = std::make_shared<Rail>("main", DevicePlace(), striper->wake_);
  striper->queue_ = std::make_shared<StripeQueue>(striper->rail_);
  return striper;
}

bool Striper::has_links() {
  look_for_links();
  return expects_links_;
}

void Striper::on_reconnected(bool same_server) {
  if (!same_server) drop_links();
  next_look_ = {};
  wake_();
}

void Striper::look_for_links() {
  if (coarse_now() < next_look_ || peer_.domain() == nullptr) return;
  next_look_ = never;
  peer_.send({wire::MessageType::links, [](wire::Writer&) {},
              [this](wire::Reader* reply) {
                expects_links_ = false;
                if (reply == nullptr) return;
                next_look_ = coarse_now() + time_between_looks_for_links;
                add_links(wire::LinksReply::decode(*reply));
              }});
}

void Striper::add_links(const wire::LinksReply& offered) {
  const ClientOptions& options = peer_.network().options();
  const ConnectionInfo connection = peer_.info();
  try {
    const std::vector<PlannedLink> plan =
        plan_links(address_of(connection), connection.transport,
                   options.all_links ? offered.addresses : std::vector<std::string>());
    if (plan.empty()) fail(Errc::unreachable, "no route leads there");
    queue_->set_place(*rail_, DevicePlace::of_interface(plan.front().source.interface));
    std::vector<SocketAddress> addresses;
    addresses.reserve(plan.size());
    for (const PlannedLink& link : plan) addresses.push_back(link.address);
    if (plan.size() > 1) peer_.set_other_addresses(std::move(addresses));

    // Beside a card, tcp would cost more processor time than it is worth.
    const Transport transport = connection.transport == Transport::rdma ? Transport::rdma : *options.transport;
    const unsigned streams = streams_on_each(options, connection.transport, plan.size(), offered.threads);
    for (unsigned stream = 0; stream < streams; ++stream) {
      for (const PlannedLink& link : std::span(plan).subspan(stream == 0 ? 1 : 0))
        scheduler_.engine().rail_threads().add(queue_, link, stream, transport, connection.server_id);
    }
  } catch (const Error& error) {
    log(LogLevel::info, "cannot use more links to {}: {}", peer_.name(), error.what());
  }
  expects_links_ = queue_->has_links();
}

void Striper::add(const std::shared_ptr<StripedJob>& job) {
  if (job->opcode == fabric::Opcode::write && peer_.domain() == nullptr) queue_->add_unfenced(peer_.connection_id());
  queue_->add_job(job);
  note_connection(&peer_);
  take_stripes(peer_);
  if (!has_stripes()) wake_();
  queue_->wake_links_for(*job);
}

void Striper::advance() {
  note_connection(&peer_);
  stop_stripes();
  collect(peer_);
  if (end_dialing(false)) redial_at_ = Clock::now() + 200ms;
  end_transfers();
  if (!queue_->has_jobs() || peer_.is_closed()) return;
  look_for_links();
  take_stripes(peer_);
  // While the links carry on, it has no transfer that would make it connect again.
  if (peer_.domain() == nullptr && !has_stripes())
    Clock::now() >= redial_at_ ? dial(peer_, redial_patience) : redial_.set(redial_at_);
}

// A region that is closing can't wait for the loop, so the links drop their connections at once.
void Striper::stop(StripedJob& job, const Error& why, Duration grace, bool closing) {
  queue_->stop(job, why, grace, closing ? Duration(0) : grace);
  stop_stripes();
  if (closing) queue_->wait_for_links(job);
  collect(peer_);
  end_transfers();
}

void Striper::end_transfers() {
  for (StripeQueue::Ended& ended : queue_->take_ended()) {
    if (ended.error) peer_.fence(queue_->unfenced());
    ended.task->error = std::move(ended.error);
    ended.task->end();
  }
  if (!queue_->has_jobs()) end_dialing(true);
}

}  // namespace longarm::detail
