#include "store/membership.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/waiting.hpp"

namespace longarm::store {
namespace {

constexpr Duration upkeep_interval = 100ms;
/// Operations wait for a new list once theirs is this old,
constexpr Duration old_list_age = 2s;
/// but only for this long, since the registry may be down.
constexpr Duration longest_list_wait = 200ms;
/// A server that fails within this time can be asked again soon, at little cost.
constexpr Duration quick_failure = 250ms;
constexpr Duration pause_after_silence = 2s;
/// A store that isn't used stops watching the registry within this time.
constexpr Duration longest_watch = 30s;

/// 0 for shared memory, 1 for another way within this host, and more for other hosts.
int distance_of(const std::shared_ptr<OpenStore>& store) {
  return !store || !store->is_on_this_host ? 2 : store->transport == Transport::local ? 0 : 1;
}

/// As `order_for`, but the nearest holders come first.
std::vector<std::size_t> order_to_read(std::string_view key, const Members& members, const auto& store_at) {
  const std::size_t copies = std::min<std::size_t>(copies_of(members), members.size());
  std::vector<std::size_t> order = order_for(hash_key(key), members, copies);
  std::ranges::stable_sort(std::span(order).first(copies), {},
                           [&](std::size_t index) { return distance_of(store_at(index)); });
  return order;
}

}  // namespace

ServerLink::~ServerLink() { cancel_in_a_hurry(opening); }

Membership::Membership(const Client& client, std::string_view address, const Names& names, Duration timeout)
    : service_(client, address), names_(names), timeout_(timeout) {}

// On a shared client, other threads may run its coroutines until they have been dropped.
Membership::~Membership() {
  watching_ = {};
  listing_ = {};
  unlisted_.clear();
  readable_ = writable_ = {};
  servers_.clear();
}

Operation<void> Membership::open(std::string location) {
  const ClientOptions& options = client().options();
  const auto is_up = [](const auto& server) { return server->store != nullptr; };
  const auto is_undecided = [](const auto& server) { return !server->store && !server->problem; };
  Duration waited{};
  Duration waited_for_rest{};
  bool said_so = false;
  for (TimePoint next_try;;) {
    if (Clock::now() >= next_try) {
      next_try = Clock::now() + upkeep_interval;
      start_listing();
      for (const auto& server : servers_) start_opening(*server, true);
    }
    const bool has_heard_all = (list_problem_ || !servers_.empty()) && std::ranges::none_of(servers_, is_undecided);
    const bool any_up = std::ranges::any_of(servers_, is_up);
    if (any_up && (has_heard_all || waited_for_rest >= quick_failure)) break;
    if (!any_up) {
      const Error why = obstacle();
      const bool may_pass = why.origin() == Origin::network || why.errc() == Errc::stale;
      if (has_heard_all && (!may_pass || !options.wait_for_server)) throw Error(why);
      if (waited >= options.timeout)
        fail(Errc::timed_out, "timed out after {} opening store {}: {}", format_duration(options.timeout),
             quote(location), why.what());
      if (waited > 1s && !std::exchange(said_so, true)) log(LogLevel::info, "waiting for {}: {}", location, why.what());
    }
    // Only the time in which the client was run counts.
    const TimePoint before = Clock::now();
    co_await changed_.wait(client(), std::min(upkeep_interval, options.timeout));
    (any_up ? waited_for_rest : waited) +=
        std::min(upkeep_interval, std::chrono::round<Duration>(Clock::now() - before));
  }
  opened_ = true;
}

Operation<void> Membership::close() {
  if (std::exchange(closed_, true)) co_return;
  note_change();
  watching_ = {};
  listing_ = {};
  std::vector<std::shared_ptr<OpenStore>> stores;
  std::vector<Operation<void>> reports;
  for (const auto& server : servers_) {
    if (server->store) reports.push_back(stores.emplace_back(server->store)->report_last_hits());
  }
  Operation<void> enough = client().async_sleep(250ms);
  for (Operation<void>& report : reports) co_await when_any(report, enough);
  for (const auto& server : servers_) {
    if (server->connection) server->connection->close();
    server->opening.cancel();
  }
  servers_.clear();
  unlisted_.clear();
  note_change();
}

Operation<void> Membership::keep_up() {
  next_upkeep_ = coarse_now() + upkeep_interval;
  if (!watching_.done() && coarse_now() < listed_at_ + old_list_age) listed_at_ = coarse_now();
  if (coarse_now() >= listed_at_ + Service::usual_age) start_listing();
  for (const auto& server : servers_) start_opening(*server, false);
  decltype(ready_) ready;
  for (const auto& server : readable_.servers) ready.push_back(server->store);
  std::unique_lock lock(ready_mutex_);
  ready_.swap(ready);
  ready_members_ = readable_.members;
  ready_checks_owner_ = checks_owner_;
  ready_until_ = next_upkeep_;
  lock.unlock();
  ready.clear();
  co_await client().async_sleep(0ms);  // Gets on `local` don't run the client.
}

bool Membership::has_old_list() const {
  return !service_.name().empty() && !has_waited_for_list_ && coarse_now() >= listed_at_ + old_list_age;
}

// The look-up that is under way may have been made long ago, by a client that has not been run since.
Operation<void> Membership::refresh_list() {
  const TimePoint asked = coarse_now();
  while (!service_.name().empty() && listed_at_ < asked && !closed_) {
    const auto left = std::chrono::ceil<Duration>(asked + longest_list_wait - Clock::now());
    if (left <= 0ms) {
      has_waited_for_list_ = true;
      break;
    }
    start_listing();
    co_await changed_.wait(client(), left);
  }
}

void Membership::start_listing() {
  if (listing_.done() && !closed_) listing_ = list();
}

Operation<void> Membership::list() {
  const TimePoint asked = coarse_now();
  Result<std::vector<ServiceInfo>> listed = co_await service_.async_servers(0ms).as_result();
  listed_at_ = listed ? asked : coarse_now();
  has_waited_for_list_ = !listed;
  if (listed) {
    std::vector<ServiceInfo> servers = listed.value();
    take_list(servers);
    if (watching_.done() && !service_.name().empty()) watching_ = watch(std::move(servers));
  } else {
    list_problem_ = listed.error();
    log(LogLevel::debug, "store {} keeps its list of servers: {}", quote(names_.store), list_problem_->what());
  }
  changed_.notify_all();
}

Operation<void> Membership::watch(std::vector<ServiceInfo> known) {
  for (const TimePoint end = Clock::now() + longest_watch;;) {
    const WaitOptions options{std::chrono::ceil<Duration>(end - Clock::now())};
    known = co_await service_.async_wait_for_change(known, options);
    take_list(known);
  }
}

void Membership::take_list(const std::vector<ServiceInfo>& listed) {
  const Members members = service_.name().empty() ? Members(1) : members_of(listed, names_.label);
  checks_owner_ = !service_.name().empty() && !members.empty() && !members.front().label.immutable;
  list_problem_.reset();
  if (listed.empty()) {
    list_problem_ = make_error(Errc::unreachable, "no server is registered as {}", quote(service_.name()));
  } else if (members.empty()) {
    list_problem_ = make_error(Errc::not_found, "@{} has no store {}; start it with --store {}=SIZE",
                               printable(service_.name()), quote(names_.store), printable(names_.store));
  }

  std::map<std::uint64_t, std::shared_ptr<ServerLink>> known;
  for (const auto& server : unlisted_) known[server->info.server_id] = server;
  for (const auto& server : servers_) known[server->info.server_id] = server;
  const auto before = std::exchange(servers_, {});
  for (const Member& member : members) {
    auto server = known.extract(member.server_id);
    servers_.push_back(server ? std::move(server.mapped()) : std::make_shared<ServerLink>());
    servers_.back()->info = *std::ranges::find(listed, member.server_id, &ServiceInfo::server_id);
    servers_.back()->member = member;
  }
  copies_ = copies_of(members);
  readable_ = writable_ = {};  // They would count among a server's users below.
  if (servers_ == before) return find_all_candidates();

  constexpr std::size_t most_unlisted = 64;
  std::erase_if(unlisted_, [&](const auto& server) { return !known.contains(server->info.server_id); });
  for (const auto& server : before) {
    if (known.contains(server->info.server_id) && (server->has_lost_put || server.use_count() > 2))
      unlisted_.push_back(server);
  }
  while (unlisted_.size() > most_unlisted) unlisted_.pop_front();
  for (const auto& server : servers_) start_opening(*server, false);
  note_change();
}

Membership::Candidates Membership::find_candidates(bool for_writes) const {
  Candidates found;
  for (const bool takes_all : {false, true}) {
    for (const auto& server : servers_) {
      if (!takes_all && (!is_candidate(*server) || (for_writes && server->member.label.leaving))) continue;
      found.members.push_back(server->member);
      found.servers.push_back(server);
    }
    if (!found.servers.empty()) break;
  }
  return found;
}

void Membership::find_all_candidates() {
  readable_ = find_candidates(false);
  writable_ = find_candidates(true);
}

// Past an immutable key's holders comes the server that had it before the latest join, or stood in for a holder.
std::shared_ptr<ServerLink> Membership::server_to_read(std::string_view key, std::size_t misses) const {
  const auto& [members, servers] = readable_;
  if (misses >= std::min<std::size_t>(servers.size(), checks_owner_ ? 1 : copies_ + 1)) return nullptr;
  if (misses == 0 && copies_ == 1) return servers[owner_of(hash_key(key), members) - members.data()];
  return servers[order_to_read(key, members,
                               [this](std::size_t index) { return readable_.servers[index]->store; })[misses]];
}

std::shared_ptr<ServerLink> Membership::server_to_write(std::string_view key,
                                                        std::span<const std::uint64_t> taken) const {
  const auto& [members, servers] = writable_;
  if (taken.empty()) return servers[owner_of(hash_key(key), members) - members.data()];
  for (const std::size_t index : order_for(hash_key(key), members, copies_)) {
    if (std::ranges::count(taken, members[index].server_id) == 0) return servers[index];
  }
  return nullptr;
}

std::pair<std::shared_ptr<OpenStore>, bool> Membership::ready_store(std::string_view key) {
  const std::lock_guard lock(ready_mutex_);
  if (ready_.empty() || coarse_now() >= ready_until_) return {};
  if (ready_.size() == 1) return {ready_.front(), true};
  if (ready_members_.front().label.copies == 1)
    return {ready_[owner_of(hash_key(key), ready_members_) - ready_members_.data()], ready_checks_owner_};
  return {ready_[order_to_read(key, ready_members_, [this](std::size_t index) { return ready_[index]; }).front()],
          false};
}

Operation<void> Membership::await_store(ServerLink& server, bool insist) {
  start_opening(server, insist);
  while (!server.opening.done() && !server.store && !server.silent) co_await changed_.wait(client(), upkeep_interval);
}

void Membership::start_opening(ServerLink& server, bool insist) {
  if (server.store || !server.opening.done() || closed_) return;
  if (coarse_now() >= server.retry_at || (insist && !server.silent)) server.opening = open_store(server);
}

Operation<void> Membership::open_store(ServerLink& server) {
  const std::string address = server.info.addresses.front();
  const bool checks_owner = checks_owner_;
  // A handshake that the client left half done, while it was busy elsewhere, may have been given up by the server.
  for (int tries_left = 2; !server.store && tries_left-- > 0;) {
    const TimePoint began = Clock::now();
    try {
      if (!server.connection)
        server.connection =
            co_await service_.async_connect(server.info, {.timeout = timeout_, .wait_for_server = false});
      server.store = co_await OpenStore::open(*server.connection, names_, checks_owner, timeout_);
      if (server.problem && opened_) log(LogLevel::info, "store {} uses {} again", quote(names_.store), address);
      server.problem.reset();
      server.silent = false;
    } catch (const Error& error) {
      if (error.origin() == Origin::network && error.errc() != Errc::timed_out && tries_left > 0) continue;
      const bool silent = error.errc() == Errc::timed_out || Clock::now() - began > quick_failure;
      leave_out(
          server,
          error.errc() != Errc::not_found
              ? error
              : make_error(
                    Errc::not_found,
                    "{} has no store {} that this client may read; start it with --store {}=SIZE, or check the token",
                    printable(address), quote(names_.store), printable(names_.store)),
          silent);
      break;
    }
  }
  note_change();
}

void Membership::leave_out(ServerLink& server, const Error& error, bool silent) {
  if (!server.problem) {
    log(opened_ && !closed_ ? LogLevel::warning : LogLevel::debug, "store {} leaves out {}: {}", quote(names_.store),
        server.info.addresses.front(), error.what());
  }
  server.problem = error;
  server.silent = silent;
  find_all_candidates();
  server.retry_at = coarse_now() + (silent ? pause_after_silence : quick_failure);
}

void Membership::report_failure(ServerLink& server, const OpenStore& store, const Error& error) {
  if (server.store.get() != &store) return;
  server.store.reset();
  // A connection may break, or a server restart, with the server there all the same. That is found out at once.
  if (error.errc() == Errc::connection_lost || error.errc() == Errc::stale) {
    server.retry_at = {};
  } else {
    leave_out(server, error, error.errc() == Errc::timed_out);
  }
  note_change();
}

void Membership::note_change() {
  find_all_candidates();
  next_upkeep_ = {};
  changed_.notify_all();
  const std::lock_guard lock(ready_mutex_);
  ready_until_ = {};
}

bool Membership::has_left_out_all() const {
  return std::ranges::all_of(servers_, [](const auto& server) { return server->problem.has_value(); });
}

// A problem that may pass is reported in preference to one that won't, so that the caller goes on waiting.
Error Membership::obstacle() const {
  std::optional<Error> found;
  for (const auto& server : servers_) {
    if (!server->problem)
      return make_error(Errc::timed_out, "{} hasn't answered", printable(server->info.addresses[0]));
    if (!found || server->problem->origin() == Origin::network) found = server->problem;
  }
  return found.value_or(list_problem_.value_or(Error(Errc::registry, "the registry hasn't answered")));
}

}  // namespace longarm::store
