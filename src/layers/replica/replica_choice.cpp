// Which servers a `ReplicaReader` uses, and which of them gets the next piece.

#include <algorithm>
#include <random>
#include <tuple>

#include "base/log.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "replica/replica_reader.hpp"

namespace longarm::replica {
namespace {

constexpr std::size_t most_replicas = 16;
/// How long a replica that failed, or has other contents, is left alone while there are others.
constexpr Duration shun_time = 5s;
/// The time between look-ups while a read is stranded.
constexpr Duration search_period = 200ms;

}  // namespace

Source* ReplicaReader::choose_source(std::size_t region) {
  const TimePoint now = Clock::now();
  const auto rank = [&](const Source& source) {
    return std::tuple(now < source.resting_until, !source.has_room(true), source.load(), source.last_turn);
  };
  Source* best = nullptr;
  for (Source& source : sources_) {
    if (!source.dismissed && source.has(region) && (best == nullptr || rank(source) < rank(*best))) best = &source;
  }
  return best;
}

// The end of each read waits for the slowest source, so one that is far behind sits out most of the time.
void ReplicaReader::rest_if_slow(Source& source) {
  const Clock::duration pace = source.pace();
  if (pace < 10ms) return;
  const TimePoint now = Clock::now();
  const bool outpaced = std::any_of(sources_.begin(), sources_.end(), [&](const Source& other) {
    return !other.dismissed && other.resting_until <= now && other.pace() != Clock::duration() &&
           other.pace() * 8 < pace;
  });
  if (outpaced) source.resting_until = now + pace * 20;
}

void ReplicaReader::dismiss(Source& source, const Error& error) {
  if (std::exchange(source.dismissed, true)) return;
  log(LogLevel::info, "reading {} without one server of @{}: {}", quote(contents_.name), contents_.service,
      error.what());
  source.withdraw([&](const Assignment& assignment) { return contents_.is_spread(assignment.piece.region); });
  shunned_until_[source.server_id()] = Clock::now() + shun_time;
  last_dismissal_ = error;
  for (Source& other : sources_) other.resting_until = {};
}

void ReplicaReader::recruit() {
  const TimePoint now = Clock::now();
  const bool in_need = stranded_region_.has_value();
  const auto in_use = [&] {
    return static_cast<std::size_t>(
        std::count_if(sources_.begin(), sources_.end(), [](const Source& source) { return !source.dismissed; }));
  };
  if (in_need && !search_timer_.running()) search_timer_.set(client_, search_period, waker());
  if (in_need ? now - looked_up_ >= search_period
              : spreads_ && !jobs_.empty() && now - looked_up_ >= 1s && in_use() < most_replicas) {
    looked_up_ = now;
    service_.start(waker());
  }
  if (!service_.collect()) return;

  // A source holds the version that it had when it joined. Its server may have the wanted one by now.
  for (Source& source : sources_) {
    if (in_need && source.joined() && source.idle() && !source.has(*stranded_region_)) source.dismissed = true;
  }
  std::erase_if(shunned_until_, [&](const auto& server) { return server.second < now; });
  std::vector<ServiceInfo> servers = service_.servers();
  std::shuffle(servers.begin(), servers.end(), std::mt19937_64(random_id()));
  std::stable_partition(servers.begin(), servers.end(),
                        [&](const ServiceInfo& server) { return !shunned_until_.contains(server.server_id); });
  for (const ServiceInfo& server : servers) {
    if (in_use() >= most_replicas || (shunned_until_.contains(server.server_id) && !in_need)) break;
    const auto is_it = [&](const Source& source) {
      return !source.dismissed && source.server_id() == server.server_id;
    };
    if (std::any_of(sources_.begin(), sources_.end(), is_it)) continue;
    sources_.emplace_back(contents_, server.server_id, client_.async_connect(server, {.timeout = replica_patience}),
                          waker());
  }
}

}  // namespace longarm::replica
