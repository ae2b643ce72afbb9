#include "store/job.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::store {

Job::Job(std::shared_ptr<Core> its_core, bool needs_server)
    : core(std::move(its_core)), needs_server_(needs_server), promise_(core->client, {Duration::max()}) {}

Operation<void> Job::start() {
  Operation<void> operation = promise_.operation([self = shared_from_this(), this] { stop(); });
  wake();
  return operation;
}

void Job::stop() {
  {
    std::list<Trip> running;  // Dropping them waits, so that is done outside the lock.
    const std::lock_guard lock(mutex_);
    if (std::exchange(ended_, true)) return;
    membership_change_.give_up();
    running.swap(trips_);
    for (Trip& trip : running) trip.operation.cancel();
  }
  wind_up();
}

void Job::advance() {
  if (ended_) return;
  const auto attempt = [this](const auto& work) {
    try {
      work();
    } catch (const Error& error) {
      if (!failure_) failure_ = error;
    } catch (const std::bad_alloc&) {
      if (!failure_) failure_.emplace(Errc::host_limit, "there is no memory for the values; get fewer at a time");
    }
  };
  for (auto trip = trips_.begin(); trip != trips_.end();) {
    if (!trip->operation.done()) {
      ++trip;
      continue;
    }
    attempt([&] { finish_trip(*trip); });
    trip = trips_.erase(trip);
  }
  if (!failure_) {
    attempt([this] {
      route();
      for (Part& part : parts_) start_trips(part);
    });
  }
  if (!trips_.empty() || (!failure_ && !unrouted_.empty())) return;
  ended_ = true;
  membership_change_.give_up();
  attempt([this] { wind_up(); });
  failure_ ? promise_.set_error(*failure_) : promise_.set_value();
}

void Job::finish_trip(Trip& trip) {
  Part& part = *trip.part;
  --part.trips;
  part.bytes -= trip.bytes;
  try {
    outcome_of(std::move(trip.operation));
    if (!failure_) receive(trip);
  } catch (const Error& error) {
    if (!part.shard->retired()) {
      if (error.origin() == Origin::caller || error.errc() == Errc::handler_failed) throw;
      core->membership->report_failure(*part.shard, error);
      last_loss_ = error;
    }
    // The queue may have some of them by now, and no item may be on two trips at once.
    std::ranges::sort(trip.items);
    std::erase_if(part.queue, [&](Item item) { return std::ranges::binary_search(trip.items, item); });
    unrouted_.insert(unrouted_.end(), trip.items.begin(), trip.items.end());
    unrouted_.insert(unrouted_.end(), part.queue.begin(), part.queue.end());
    part.queue.clear();
    if (!std::exchange(part.lost, true)) ++shards_lost_;
  }
}

void Job::route() {
  if (unrouted_.empty()) return;
  const bool first = !std::exchange(routed_before_, true);
  const std::vector<Item> items = std::exchange(unrouted_, {});
  // Servers that take connections, and then fail on each, must not keep it going for ever.
  const bool gave_up = shards_lost_ > 0 && shards_lost_ > 2 * core->membership->size() + 2;
  bool any_unserved = gave_up;
  const auto place = [&](std::size_t index, Membership::Owner owner) {
    if (owner.undecided) return unrouted_.push_back(items[index]);
    if (!owner.shard) return void(any_unserved = true);
    assign(items[index], *owner.shard);
    auto part = std::ranges::find(parts_, owner.shard, &Part::shard);
    if (part == parts_.end()) part = parts_.insert(part, Part{std::move(owner.shard)});
    part->queue.push_back(items[index]);
  };
  try {
    const auto key_at = [&](std::size_t index) { return key_of(items[index]); };
    if (auto change = core->membership->route(gave_up ? 0 : items.size(), first && needs_server_, key_at, place)) {
      membership_change_.start(std::move(*change), waker());
    }
  } catch (const Error& error) {
    if (error.errc() == Errc::closed && !first) fail(Errc::cancelled, "the store was closed");
    throw;
  }
  if (any_unserved && needs_server_) {
    fail(Errc::unreachable, "no server of store {} answers: {}", quote(core->names.store),
         (gave_up && last_loss_ ? *last_loss_ : core->membership->obstacle()).what());
  }
}

void Job::start_trips(Part& part) {
  while (!part.queue.empty() && (part.trips == 0 || has_room(part))) {
    std::list<Trip> started(1);
    Trip& trip = started.front();
    trip.part = &part;
    send(trip);
    trip.operation.on_ready(waker());
    ++part.trips;
    part.bytes += trip.bytes;
    trips_.splice(trips_.end(), started);
  }
}

}  // namespace longarm::store
