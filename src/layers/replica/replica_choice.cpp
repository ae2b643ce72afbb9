// Which servers a `ReplicaReader` uses, and which of them gets the next piece.

#include <algorithm>
#include <random>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "replica/replica_reader.hpp"

namespace longarm::replica {
namespace {

constexpr std::size_t most_replicas = 16;
/// How long a replica that failed, or has other contents, is left alone while there are others.
constexpr Duration shun_time = 5s;

}  // namespace

std::shared_ptr<ReplicaSource> ReplicaReader::choose_source(std::size_t region) {
  if (!is_spread(region)) return origin_ ? origin_ : sources_[region].front();
  const TimePoint now = Clock::now();
  const auto rank = [&](const ReplicaSource& source) {
    return std::tuple(now < source.resting_until, !source.has_room(true), source.load(), source.last_turn);
  };
  std::shared_ptr<ReplicaSource> best;
  for (const auto& source : sources_of(region)) {
    if (!source->dismissed && source->has(region) && (!best || rank(*source) < rank(*best))) best = source;
  }
  return best;
}

// The end of each read waits for the slowest source, so one that is far behind sits out most of the time.
void ReplicaReader::note_success(ReplicaSource& source, std::size_t region) {
  const TimePoint now = Clock::now();
  const Clock::duration pace = source.pace();
  std::size_t windows = 0;
  for (const auto& other : sources_of(region)) {
    if (other->dismissed) continue;
    windows += other->window();
    const bool is_far_ahead =
        other->resting_until <= now && other->pace() != Clock::duration() && other->pace() * 8 < pace;
    if (is_far_ahead && pace >= 10ms) source.resting_until = now + pace * 20;
  }
  wanted_in_flight_ = std::clamp(windows, source.window(), TransferWindow::largest);
}

void ReplicaReader::dismiss(ReplicaSource& source, std::size_t region, const Error& error) {
  if (std::exchange(source.dismissed, true)) return;
  if (service_) shun(source.server_id(), error);
  for (const auto& other : sources_of(region)) other->resting_until = {};
}

void ReplicaReader::shun(std::uint64_t server_id, const Error& error) {
  log(LogLevel::info, "reading {} without one server of @{}: {}", quote(contents_->name), contents_->service,
      error.what());
  shunned_until_[server_id] = Clock::now() + shun_time;
  last_dismissal_ = error;
}

void ReplicaReader::recruit(std::optional<std::size_t> stranded_region) {
  if (!service_ || !looking_.done() || coarse_now() < looked_up_ + (stranded_region ? 200ms : 1s)) return;
  looked_up_ = coarse_now();
  looking_ = look_for_replicas(stranded_region);
}

Operation<void> ReplicaReader::look_for_replicas(std::optional<std::size_t> stranded_region) {
  Sources& sources = sources_.front();
  const auto in_use = [&] { return std::ranges::count(sources, false, &ReplicaSource::dismissed) + joining_.size(); };
  std::erase_if(joining_, [](const auto& server) { return server.second.done(); });
  if (!stranded_region && in_use() >= most_replicas) co_return;
  std::vector<ServiceInfo> servers = co_await service_->async_servers(0ms);

  // A source holds the version that it had when it joined. Its server may have the wanted one by now.
  std::erase_if(sources, [&](const auto& source) {
    return source->is_idle() && (source->dismissed || (stranded_region && !source->has(*stranded_region)));
  });
  std::erase_if(joining_, [](const auto& server) { return server.second.done(); });
  std::erase_if(shunned_until_, [now = Clock::now()](const auto& server) { return server.second < now; });
  std::ranges::shuffle(servers, std::mt19937_64(random_id()));
  std::ranges::stable_partition(servers,
                                [&](const ServiceInfo& server) { return !shunned_until_.contains(server.server_id); });
  for (const ServiceInfo& server : servers) {
    if (in_use() >= most_replicas || (shunned_until_.contains(server.server_id) && !stranded_region)) break;
    const auto is_it = [&](const auto& source) {
      return !source->dismissed && source->server_id() == server.server_id;
    };
    if (!joining_.contains(server.server_id) && std::ranges::none_of(sources, is_it))
      joining_[server.server_id] = join(server);
  }
}

Operation<void> ReplicaReader::join(ServiceInfo server) {
  try {
    const Connection connection = co_await client_.async_connect(server, {.timeout = replica_patience});
    std::shared_ptr<ReplicaSource> source = co_await ReplicaSource::join(connection, *contents_);
    sources_.front().push_back(std::move(source));
    source_joined_.notify_all();
    if (!line_.empty()) line_.front().notify_all();
  } catch (const Error& error) {
    shun(server.server_id, error);
  }
}

}  // namespace longarm::replica
