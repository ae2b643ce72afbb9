#include "replica/contents.hpp"

#include <algorithm>
#include <list>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/service_watch.hpp"
#include "base/socket_address.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "replica/probe.hpp"

namespace longarm::replica {
namespace {

/// Asks the server that the address leads to. If that settles nothing, it asks all the service's others at once.
class ContentsSearch final : public StateMachine {
 public:
  ContentsSearch(const Client& client, const Location& location, const OpenOptions& options)
      : client_(client),
        location_(location),
        query_{.service = location.address.starts_with('@') ? location.address.substr(1) : "",
               .name = location.region.substr(0, location.region.size() - (location.region.ends_with('/') ? 1 : 0)),
               .folder_only = location.region.ends_with('/'),
               .waits = options.wait || options.after != 0,
               .after = options.after},
        timeout_(options.timeout.value_or(client.options().timeout)),
        deadline_(deadline_after(Clock::now(), timeout_)),
        service_(client, query_.service) {}

  void start(const Promise<Contents>& promise) {
    const std::lock_guard lock(mutex_);
    probes_.emplace_back(query_, 0, client_.async_connect(location_.address, {.timeout = timeout_}), deadline_,
                         waker());
    promise_ = promise;
  }

  void cancel() {
    const std::lock_guard lock(mutex_);
    stop();
  }

 private:
  using State = Probe::State;

  static constexpr Duration patience = 3s;          // For a server that only the registry vouches for.
  static constexpr Duration lookup_period = 500ms;  // While waiting, for servers that join.

  void advance() override {
    if (!promise_) return;
    try {
      std::optional<Contents> found = search();
      if (!found) return;
      promise_->set_value(std::move(*found));
    } catch (const Error& error) {
      promise_->set_error(error);
    }
    stop();
  }

  void stop() {
    promise_.reset();
    probes_.clear();
    service_.stop();
    timer_.stop();
  }

  std::optional<Contents> search() {
    for (Probe& probe : probes_) probe.advance();
    if (answered_ == never && !take_first_answer()) return std::nullopt;
    if (service_.collect()) probe_others();

    const bool all_known = query_.service.empty() || next_lookup_ != TimePoint();
    const bool late = Clock::now() >= deadline_;
    if (const Probe* chosen = choose(all_known, late)) return chosen->contents();
    if (all_known && (late || !query_.waits) && !any(State::pending)) give_up();
    if (query_.service.empty() && any(State::failed)) throw Error(probes_.front().error());
    keep_looking(all_known);
    return std::nullopt;
  }

  /// False if the first server has given none yet. Throws a failure that another server wouldn't mend.
  bool take_first_answer() {
    const Probe& first = probes_.front();
    if (first.state() == State::pending) return false;
    if (first.state() == State::failed) {
      const Errc code = first.error().errc();
      const bool gone = code == Errc::connection_lost || code == Errc::stale || code == Errc::timed_out;
      if (query_.service.empty() || !first.connected() || !gone) throw Error(first.error());
    }
    answered_ = Clock::now();
    return true;
  }

  [[nodiscard]] bool any(State state) const {
    return std::any_of(probes_.begin(), probes_.end(), [&](const Probe& probe) { return probe.state() == state; });
  }

  std::list<Probe>::iterator probe_of(const ServiceInfo& server) {
    return std::find_if(probes_.begin(), probes_.end(),
                        [&](const Probe& probe) { return probe.server_id() == server.server_id; });
  }

  /// Puts the probes in the order that their servers joined. None is needed after one that is `unchanged`.
  void probe_others() {
    next_lookup_ = Clock::now() + lookup_period;
    const bool retrying = query_.waits && !any(State::unchanged) && !any(State::found);
    std::list<Probe> ordered;
    for (const ServiceInfo& server : service_.servers()) {
      const auto known = probe_of(server);
      if (known == probes_.end() || (retrying && known->state() == State::failed)) {
        if (known != probes_.end()) probes_.erase(known);
        ordered.emplace_back(query_, server.server_id, client_.async_connect(server, {.timeout = patience}),
                             std::min(deadline_, Clock::now() + patience), waker());
      } else {
        ordered.splice(ordered.end(), probes_, known);
      }
      if (ordered.back().state() == State::unchanged) {
        probes_.clear();
        break;
      }
    }
    if (!ordered.empty()) probes_.remove_if([](const Probe& unlisted) { return unlisted.state() == State::failed; });
    probes_.splice(probes_.begin(), ordered);
  }

  /// With `after`, a server counts only once all that joined before it have failed or lack the name.
  [[nodiscard]] const Probe* choose(bool all_known, bool late) const {
    const bool in_order = query_.after != 0;
    if (in_order && !all_known) return nullptr;
    for (const Probe& probe : probes_) {
      if (probe.state() == State::found) return &probe;
      if (in_order && (probe.state() == State::unchanged || (probe.state() == State::pending && !late))) break;
    }
    return nullptr;
  }

  void keep_looking(bool all_known) {
    const TimePoint now = Clock::now();
    if (!query_.service.empty() && (!all_known || (query_.waits && now >= next_lookup_ && now < deadline_))) {
      service_.start(waker(), ServiceWatch::patience);
    }
    if (!query_.waits || now >= deadline_) return;
    if (now - answered_ >= 1s && query_.after == 0 && !std::exchange(announced_, true)) {
      log(LogLevel::info, "waiting for {}: {}", quote(location_.region), describe());
    }
    if (timer_.running()) return;
    const bool ticking = !query_.service.empty() || (query_.after == 0 && !announced_);
    timer_.set(client_,
               std::min(ticking ? lookup_period : Duration::max(), std::chrono::ceil<Duration>(deadline_ - now)),
               waker());
  }

  [[noreturn]] void give_up() const {
    if (query_.waits) fail(Errc::timed_out, "gave up after {}: {}", format_duration(timeout_), describe());
    fail(any(State::absent) ? Errc::not_found : probes_.front().error().errc(), "{}", describe());
  }

  [[nodiscard]] std::string describe() const {
    const std::string address = printable(location_.address);
    if (any(State::unchanged)) {
      return fmt::format("{} on {} still has ID {:016x}", quote(location_.region), address, query_.after);
    }
    for (const Probe& probe : probes_) {
      if (probe.state() != State::absent) continue;
      return fmt::format("{} has no {} {}: {}", address, query_.folder_only ? "folder" : "region or folder",
                         quote(location_.region), probe.error().what());
    }
    for (const Probe& probe : probes_) {
      if (probe.state() == State::failed) return probe.error().what();
    }
    return fmt::format("no server of {} has answered", address);
  }

  Client client_;
  Location location_;
  Query query_;
  Duration timeout_;
  TimePoint deadline_;
  ServiceWatch service_;
  std::optional<Promise<Contents>> promise_;  // Unset once the search is over.
  std::list<Probe> probes_;                   // Never empty until then.
  WakeTimer timer_;
  TimePoint answered_ = never;  // When the first server did.
  TimePoint next_lookup_;       // Unset until a look-up has ended.
  bool announced_ = false;
};

}  // namespace

Operation<Contents> find_contents(const Client& client, std::string_view location, const OpenOptions& options) {
  std::shared_ptr<ContentsSearch> search;
  try {
    search = std::make_shared<ContentsSearch>(client, Location::parse(location), options);
  } catch (const Error& error) {
    return failed_operation<Contents>(client, error);
  }
  const Promise<Contents> promise(client, {.timeout = Duration::max()});  // The search has a deadline of its own.
  Operation<Contents> operation = promise.operation([search] { search->cancel(); });
  search->start(promise);
  return operation;
}

const RegionInfo* find_region(const std::vector<RegionInfo>& regions, std::string_view name) {
  const auto found = std::partition_point(regions.begin(), regions.end(),
                                          [&](const RegionInfo& region) { return region.name < name; });
  return found != regions.end() && found->name == name ? &*found : nullptr;
}

bool same_contents(const RegionInfo& found, const RegionInfo& wanted) {
  if (found.size != wanted.size) return false;
  return wanted.digest.empty() ? wanted.id == 0 || found.id == wanted.id : found.digest == wanted.digest;
}

}  // namespace longarm::replica
