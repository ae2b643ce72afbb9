#include "store/membership.hpp"

#include <algorithm>
#include <map>

#include "base/digest.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::store {
namespace {

// A listing of the first age is renewed in the background. For one of the second, operations wait.
constexpr auto listing_refresh = 1s;
constexpr auto listing_too_old = 5s;
constexpr auto longest_listing_wait = 200ms;

constexpr auto quick_failure = 250ms;
constexpr auto pause_after_refusal = 250ms;
constexpr auto pause_after_silence = 2s;
// A client that is seldom used makes no progress in the background, so even a silent server is waited for a little.
constexpr auto patience_with_silent = 50ms;

/// Whether a server that failed like this may simply not be ready yet.
bool may_pass(Errc code) {
  return code == Errc::unreachable || code == Errc::timed_out || code == Errc::connection_lost || code == Errc::stale ||
         code == Errc::registry;
}

}  // namespace

Membership::Membership(const Client& client, std::string address, Names names, Duration timeout)
    : client_(client), address_(std::move(address)), names_(std::move(names)), timeout_(timeout) {
  if (!address_.starts_with('@')) {
    add_member({.name{}, .addresses = {address_}});
  } else if (address_.size() == 1) {
    fail(Errc::invalid_argument, "'@' must be followed by a service's name");
  } else {
    watch_.emplace(client, address_.substr(1));
  }
}

std::shared_ptr<Shard> Membership::settled_owner(std::string_view key) {
  const std::lock_guard lock(mutex_);
  return coarse_now() < next_upkeep_ ? owner_of(key).shard : nullptr;
}

// Rendezvous hashing: each key ranks the members in an order of its own, and takes the first that isn't left out.
Membership::Owner Membership::owner_of(std::string_view key) const {
  if (listing_patience_.running()) return {.shard{}, .undecided = true};
  const Member* best = nullptr;
  std::uint64_t best_score = 0;
  for (const Member& member : members_) {
    if (!member.shard && !member.patience.running()) continue;
    const std::uint64_t score = members_.size() == 1 ? 0 : quick_hash(key, member.seed);
    if (best == nullptr || score > best_score) std::tie(best, best_score) = std::pair(&member, score);
  }
  return best == nullptr ? Owner() : Owner{best->shard, !best->shard};
}

void Membership::keep_up(bool insist) {
  if (closed_) fail(Errc::closed, "this store has been closed");
  const TimePoint now = coarse_now();
  insist = insist && !any_up();
  if (now < next_upkeep_ && !insist) return;
  if (watch_ && (insist || now >= listed_at_ + listing_refresh)) look_up(now);
  if (looking_since_ && (insist || now >= listed_at_ + listing_too_old) && !std::exchange(awaited_listing_, true)) {
    listing_patience_.set(client_, longest_listing_wait, waker());
  }
  bool busy = looking_since_.has_value();
  for (Member& member : members_) {
    if (!member.shard && !member.probe.started() && (now >= member.next_probe || (insist && !member.silent))) {
      start_probe(member);
    }
    busy |= member.probe.started();
  }
  next_upkeep_ = now + (busy ? 10ms : 100ms);
}

// With no timeout, since nobody may run the client until long after the answer has come.
void Membership::look_up(TimePoint now) {
  if (looking_since_) return;
  watch_->start(waker(), Duration::max());
  looking_since_ = now;
}

void Membership::advance() {
  if (closed_) return;
  if (watch_ && watch_->collect()) take_listing();
  for (Member& member : members_) {
    if (member.probe.ended()) take_probe(member);
  }
  next_upkeep_ = {};
  for (const Promise<void>& waiter : std::exchange(waiters_, {})) waiter.set_value();
}

void Membership::take_listing() {
  listed_at_ = watch_->failure() ? coarse_now() : *looking_since_;
  looking_since_.reset();
  awaited_listing_ = false;
  listing_patience_.stop();

  // A server that restarts keeps its address, and so its keys. Its old entry may linger, and comes first.
  std::map<std::string, const ServiceInfo*> listed;
  for (const ServiceInfo& server : watch_->servers()) {
    if (!server.addresses.empty()) listed[server.addresses.front()] = &server;
  }
  members_.remove_if([&](const Member& member) {
    const auto found = listed.find(member.info.addresses.front());
    if (found == listed.end() || found->second->server_id != member.info.server_id) return true;
    listed.erase(found);
    return false;
  });
  for (const auto& [address, server] : listed) add_member(*server);
}

void Membership::add_member(const ServiceInfo& info) {
  Member& member = members_.emplace_back();
  member.info = info;
  member.seed = quick_hash(info.addresses.front());
}

void Membership::start_probe(Member& member) {
  const ConnectOptions once{.timeout = timeout_, .wait_for_server = false};
  auto connecting = watch_ ? client_.async_connect(member.info, once) : client_.async_connect(address_, once);
  const auto open = [names = names_, timeout = timeout_](const Connection& server) {
    return Shard::async_open(server, names, timeout);
  };
  member.probe.start(connecting.then(open), waker());
  member.probed_at = Clock::now();
  member.patience.set(client_, member.silent ? std::min<Duration>(patience_with_silent, timeout_) : timeout_, waker());
}

void Membership::take_probe(Member& member) {
  member.patience.stop();
  const std::string& address = member.info.addresses.front();
  try {
    member.shard = member.probe.take();
    if (member.problem && opened_) log(LogLevel::info, "store {} uses {} again", quote(names_.store), address);
    member.problem.reset();
    member.silent = false;
  } catch (const Error& error) {
    const bool silent = error.errc() == Errc::timed_out || Clock::now() - member.probed_at > quick_failure;
    leave_out(
        member,
        error.errc() == Errc::not_found
            ? make_error(
                  Errc::not_found,
                  "{} has no store {} that this client may read; start it with --store {}=SIZE, or check the token",
                  printable(address), quote(names_.store), printable(names_.store))
            : error,
        silent);
  }
}

void Membership::leave_out(Member& member, const Error& error, bool silent) {
  if (!member.problem) {
    log(opened_ ? LogLevel::warning : LogLevel::debug, "store {} leaves out {}: {}", quote(names_.store),
        member.info.addresses.front(), error.what());
  }
  member.problem = error;
  member.silent = silent;
  member.next_probe = coarse_now() + (silent ? pause_after_silence : pause_after_refusal);
}

void Membership::report_failure(Shard& shard, const Error& error) {
  const std::lock_guard lock(mutex_);
  shard.retire();
  const auto member = std::ranges::find_if(members_, [&](const Member& each) { return each.shard.get() == &shard; });
  if (member == members_.end()) return;
  member->shard.reset();
  next_upkeep_ = {};
  // A connection may break, or a server restart, with the server there all the same. That is found out at once.
  if (error.errc() == Errc::connection_lost || error.errc() == Errc::stale) {
    member->next_probe = {};
  } else {
    leave_out(*member, error, error.errc() == Errc::timed_out);
  }
}

std::optional<Operation<void>> Membership::await_first_server(bool look_again) {
  const std::lock_guard lock(mutex_);
  if (any_up()) {
    opened_ = true;
    return std::nullopt;
  }
  keep_up(look_again);
  const auto probing = [](const Member& member) { return member.probe.started(); };
  if (!looking_since_ && std::ranges::none_of(members_, probing)) {
    const Error why = find_obstacle();
    if (!may_pass(why.errc()) || !client_.options().wait_for_server) throw Error(why);
  }
  return next_change();
}

Error Membership::obstacle() {
  const std::lock_guard lock(mutex_);
  return find_obstacle();
}

// One that may pass comes first, since the others don't settle the matter then.
Error Membership::find_obstacle() const {
  std::optional<Error> found;
  for (const Member& member : members_) {
    if (!member.problem) return make_error(Errc::timed_out, "{} hasn't answered", printable(member.info.addresses[0]));
    if (!found || may_pass(member.problem->errc())) found = member.problem;
  }
  if (found) return *found;
  if (!watch_) return {Errc::closed, "this store has been closed"};
  if (watch_->failure()) return *watch_->failure();
  if (listed_at_ == TimePoint::min()) return {Errc::registry, "the registry hasn't answered"};
  return make_error(Errc::unreachable, "no server is registered as {}", quote(watch_->name()));
}

bool Membership::any_up() const {
  return std::ranges::any_of(members_, [](const Member& member) { return member.shard != nullptr; });
}

Operation<void> Membership::next_change() {
  return waiters_.emplace_back(client_, WaitOptions{Duration::max()}).operation();
}

std::size_t Membership::size() {
  const std::lock_guard lock(mutex_);
  return members_.size();
}

std::vector<StoreServer> Membership::servers() {
  const std::lock_guard lock(mutex_);
  std::vector<StoreServer> all;
  for (const Member& member : members_) {
    StoreServer& server = all.emplace_back(StoreServer{member.info.addresses.front()});
    if (member.shard) {
      server.transport = member.shard->transport;
    } else {
      server.problem = member.problem ? member.problem->what() : "it hasn't answered yet";
    }
  }
  std::ranges::sort(all, {}, &StoreServer::address);
  return all;
}

std::vector<std::shared_ptr<Shard>> Membership::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  next_upkeep_ = {};
  std::vector<std::shared_ptr<Shard>> shards;
  for (const Member& member : members_) {
    if (member.shard) shards.push_back(member.shard);
  }
  members_.clear();
  waiters_.clear();
  if (watch_) watch_->stop();
  listing_patience_.stop();
  return shards;
}

}  // namespace longarm::store
