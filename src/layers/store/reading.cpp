#include "store/reading.hpp"

#include <longarm/gpu.hpp>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/memory_order.hpp"
#include "base/text.hpp"

namespace longarm::store {
namespace {

/// A key that is put again each time that it is being read counts as a miss after this many.
constexpr unsigned most_tries = 16;

// Several trips are under way at once, so that checking one overlaps the others.
constexpr std::size_t most_trips = 4;
constexpr std::size_t most_gets_in_trip = 512;
constexpr std::uint64_t enough_bytes_in_trip = 2_MiB;

constexpr std::size_t likely_string_size = 4_KiB;

/// Otherwise the entry is read again after the value, which costs a round trip but no pass over the bytes.
bool uses_checksum(const OpenStore& store, Bytes into, std::uint64_t size) {
  return size <= longest_checksummed && store.transport != Transport::local && !is_on_gpu(into);
}

Operation<void> report_hits(OpenStore& store) {
  store.report_hits();
  co_return;
}

void report_from_local_get(OpenStore& store) {
  report_hits(store).wait();
  store.client().poll();  // Nothing else runs the client on this path.
}

void clear(Bytes bytes) {
  if (is_on_gpu(bytes)) return copy_bytes(bytes, std::vector<std::byte>(bytes.size()));
  std::ranges::fill(bytes, std::byte{0});
}

}  // namespace

Reading::Reading(Core& its_core, Goal goal, std::size_t count) : Job(its_core, false), goal_(goal) {
  gets_.reserve(count);
  if (goal == Goal::string) strings_.resize(count);
}

void Reading::add_key(std::string_view key, Bytes into) {
  check_key(key);
  done.push_back(false);
  if (gets_.empty()) keys_.reserve(gets_.capacity() * key.size());
  gets_.push_back({keys_.size(), key.size(), into});
  keys_ += key;
}

std::vector<Store::Size> Reading::sizes() const {
  std::vector<Store::Size> all;
  all.reserve(gets_.size());
  for (const Get& get : gets_) all.push_back(get.result);
  return all;
}

std::vector<std::optional<std::string>> Reading::take_strings() {
  std::vector<std::optional<std::string>> all;
  all.reserve(gets_.size());
  for (Item item = 0; item < gets_.size(); ++item) {
    all.push_back(gets_[item].result ? std::optional(std::move(strings_[item])) : std::nullopt);
  }
  return all;
}

void Reading::assign(Item item, const OpenStore& store) {
  Get& get = gets_[item];
  get.fingerprint = store.layout.fingerprint(key_of(get));
  get.result.reset();
  get.next = goal_ == Goal::size || store.transport == Transport::local ? Next::buckets : Next::recall;
  if (get.next == Next::recall) core.known.expect(get.fingerprint);
}

void Reading::recall(Get& get, const OpenStore& store) {
  get.next = Next::buckets;
  const std::optional<Located> known = core.known.find(get.fingerprint);
  if (!known || !store.layout.holds(*known) || !aim(get, *known)) return;
  get.next = uses_checksum(store, get.into, known->entry.size()) ? Next::value_and_entry : Next::value;
}

bool Reading::aim(Get& get, const Located& found) {
  if (goal_ == Goal::string) {
    std::string& value = strings_[&get - gets_.data()];
    value.resize(found.entry.size());
    get.into = value;
  }
  get.found = found;
  return found.entry.size() <= get.into.size();
}

Operation<void> Reading::send(ServerLink& /*server*/, OpenStore& store, std::span<const Item> items) {
  // A lease is needed at some moment after the get has started, and before its first read.
  const LeaseClock::duration lease_left = store.lease_left();
  if (lease_left <= 0s) {
    const bool granted = co_await store.renew_lease(core.timeout);
    for (const Item item : items) done[item] = !granted;
    if (!granted) co_return;
  } else if (lease_left < lease_renewal_margin) {
    store.report_hits();
  }

  co_await read_memory(store, items);
  if (store.layout.disk != 0) co_await read_disk(store, items);
  for (const Item item : items) {
    if (done[item]) continue;
    ++gets_[item].misses;
    done[item] = !choose_server(item);
    if (done[item] && store.note_miss()) store.report_hits();
  }
}

// Values that have come back must not evict each other before they are read.
Operation<void> Reading::read_disk(OpenStore& store, std::span<const Item> items) {
  constexpr std::uint64_t most_at_once = 16;
  std::uint64_t at_once = goal_ == Goal::size ? 2 * most_at_once : 4;
  std::deque<std::pair<Item, Operation<void>>> under_way;
  for (auto next = items.begin(); next != items.end() || !under_way.empty();) {
    if (next != items.end() && under_way.size() < at_once) {
      if (const Item item = *next++; !done[item]) under_way.emplace_back(item, read_from_disk(store, item));
      continue;
    }
    co_await under_way.front().second;
    if (const Store::Size size = gets_[under_way.front().first].result; size && goal_ != Goal::size)
      at_once = std::clamp<std::uint64_t>(store.layout.capacity / 4 / (*size + 1), 1, most_at_once);
    under_way.pop_front();
  }
}

Operation<void> Reading::read_from_disk(OpenStore& store, Item item) {
  const CallOptions options{.timeout = core.timeout, .timeout_follows_progress = true};
  const auto counted = store.count_call();
  for (int tries = 0; tries < 4 && !done[item]; ++tries) {
    const std::string args = CallArgs::encode(key_of(gets_[item]), no_epoch, {}, core.timeout / 2);
    const Reply reply =
        co_await store.connection.async_call(goal_ == Goal::size ? core.names.find : core.names.load, args, options);
    const Answer answer = Answer::decode(reply.result);
    if (answer.verdict != Verdict::done) break;
    if (goal_ == Goal::size) {
      gets_[item].result = answer.number;
      done[item] = true;
    } else {
      co_await read_memory(store, std::span(&item, 1));
    }
  }
}

Operation<bool> Reading::ask_server(OpenStore& store, Item item) {
  Get& get = gets_[item];
  if (goal_ == Goal::string) strings_[item].resize(likely_string_size);
  const Bytes space =
      goal_ == Goal::string ? Bytes(strings_[item]) : get.into.first(std::min(get.into.size(), longest_asked_for));
  const std::size_t touched_before = std::exchange(get.touched, std::max(get.touched, space.size()));
  const CallOptions options{.output = space, .timeout = core.timeout, .timeout_follows_progress = true};
  const std::string args = CallArgs::encode(key_of(get), no_epoch, {});
  const auto counted = store.count_call();
  const Reply reply = co_await store.connection.async_call(core.names.get, args, options);
  get.touched = std::max(touched_before, reply.output.size());

  const Answer answer = Answer::decode(reply.result);
  // A call reaches a server that has restarted, and has a new secret. Reading the old region finds that out.
  if (answer.stored.entry.key != get.fingerprint) co_return true;
  bool again = answer.verdict == Verdict::done && follow(get, store, answer.stored);
  if (again && reply.output.size() == get.found.entry.size())
    again = value_is_right(get) ? hit(get, store) : start_again(get);
  done[item] = get.result.has_value();
  co_return again;
}

Operation<void> Reading::read_memory(OpenStore& store, std::span<const Item> items) {
  for (const Item item : items) assign(item, store);
  // On tcp the server's CPU answers reads too, so a call costs it little more, and saves an unseen key's second trip.
  // Several keys share their trips, which is cheaper than a call for each.
  if (items.size() == 1 && store.transport == Transport::tcp && store.calls_under_way == 0) {
    Get& get = gets_[items.front()];
    if (get.next == Next::recall) recall(get, store);
    if (goal_ != Goal::size && get.next == Next::buckets && !is_on_gpu(get.into)) {
      const bool again = co_await ask_server(store, items.front());
      if (!again) co_return;
    }
  }
  std::vector<Item> stack(items.rbegin(), items.rend());
  std::array<RoundTrip, most_trips> trips;
  for (std::size_t started = 0, ended = 0; !stack.empty() || ended < started;) {
    if (!stack.empty() && started - ended < most_trips) {
      trips.at(started++ % most_trips) = start_trip(store, stack);
    } else {
      RoundTrip& oldest = trips.at(ended++ % most_trips);
      co_await oldest.read;
      receive(store, oldest, stack);
    }
  }
}

Reading::RoundTrip Reading::start_trip(const OpenStore& store, std::vector<Item>& stack) {
  const auto entries_for = [](Next next) {
    return next == Next::buckets ? 2 * bucket_slots : next == Next::value ? 0 : 1;
  };
  RoundTrip trip;
  trip.items.reserve(std::min(stack.size(), most_gets_in_trip));
  std::size_t entries = 0;
  std::uint64_t bytes = 0;
  for (; !stack.empty() && trip.items.size() < most_gets_in_trip && bytes < enough_bytes_in_trip; stack.pop_back()) {
    Get& get = gets_[trip.items.emplace_back(stack.back())];
    if (get.next == Next::recall) recall(get, store);
    entries += entries_for(get.next);
    if (get.next == Next::value || get.next == Next::value_and_entry) bytes += get.found.entry.size();
  }
  trip.entries.resize(entries);

  Entry* space = trip.entries.data();
  const auto read_entries = [&](std::uint64_t first, std::size_t count) {
    extents_.push_back({Layout::offset_of(first), std::span(std::exchange(space, space + count), count)});
  };
  extents_.clear();
  extents_.reserve(2 * trip.items.size());
  for (const Item item : trip.items) {
    Get& get = gets_[item];
    const Entry& entry = get.found.entry;
    if (get.next == Next::buckets) {
      for (const Slot first : store.layout.buckets_of(get.fingerprint)) read_entries(first, bucket_slots);
      continue;
    }
    if (get.next != Next::value) read_entries(get.found.slot, 1);
    if (get.next == Next::entry) continue;
    extents_.push_back({store.layout.values_offset + entry.start(), get.into.first(entry.size())});
    get.touched = std::max<std::size_t>(get.touched, entry.size());
  }
  order_loads();
  trip.read = store.region.async_read_many(extents_, {core.timeout});
  return trip;
}

void Reading::receive(OpenStore& store, const RoundTrip& trip, std::vector<Item>& stack) {
  const Entry* read = trip.entries.data();

  for (const Item item : trip.items) {
    Get& get = gets_[item];
    bool again = true;
    if (get.next == Next::buckets) {
      again = search(get, store, {std::exchange(read, read + 2 * bucket_slots), 2 * bucket_slots});
    } else if (get.next != Next::value) {
      const Entry& now = *read++;
      const bool right = now == get.found.entry && (get.next == Next::entry || value_is_right(get));
      again = right ? hit(get, store) : follow_change(get, store, now);
    } else if (uses_checksum(store, get.into, get.found.entry.size())) {
      again = value_is_right(get) ? hit(get, store) : start_again(get);
    } else {
      get.next = Next::entry;
    }
    if (again) stack.push_back(item);
    done[item] = get.result.has_value();
  }
}

bool Reading::value_is_right(const Get& get) {
  return checksum_of(get.fingerprint, get.into.first(get.found.entry.size())) == get.found.entry.checksum;
}

Reading::~Reading() {
  if (goal_ != Goal::buffer) return;
  try {
    for (const Get& get : gets_) {
      if (const std::size_t kept = get.result.value_or(0); kept < get.touched)
        clear(get.into.subspan(kept, get.touched - kept));
    }
  } catch (const std::exception& error) {
    log(LogLevel::error, "cannot clear the rest of a get's buffer: {}", error.what());
  }
}

bool Reading::search(Get& get, OpenStore& store, std::span<const Entry> buckets) {
  const auto entry = std::ranges::find(buckets, get.fingerprint, &Entry::key);
  if (entry == buckets.end()) return false;
  if (!entry->whole()) return start_again(get);
  const auto index = static_cast<std::size_t>(entry - buckets.begin());
  return follow(get, store,
                {*entry, store.layout.buckets_of(get.fingerprint)[index / bucket_slots] + index % bucket_slots});
}

bool Reading::follow(Get& get, OpenStore& store, const Located& current) {
  if (!store.layout.holds(current))
    fail(Errc::protocol, "an entry of store {} points outside it", quote(core.names.store));
  if (store.transport != Transport::local) core.known.note(current);
  const std::uint64_t size = current.entry.size();
  if (goal_ == Goal::size) {
    get.result = size;
    return false;
  }
  if (!aim(get, current)) {
    throw Error(Errc::output_too_small,
                fmt::format("the value of key {} is {} bytes, but the space given is {}; give the get more",
                            quote(key_of(get)), size, get.into.size()),
                false, size);
  }
  get.next = Next::value;
  return size > 0 || hit(get, store);
}

bool Reading::follow_change(Get& get, OpenStore& store, const Entry& now) {
  if (now.key != get.fingerprint || !now.whole()) return start_again(get);
  return ++get.tries < most_tries && follow(get, store, {now, get.found.slot});
}

bool Reading::start_again(Get& get) {
  core.known.forget(get.fingerprint);
  get.next = Next::buckets;
  return ++get.tries < most_tries;
}

bool Reading::hit(Get& get, OpenStore& store) {
  get.result = get.found.entry.size();
  if (store.note_hit(get.found)) store.report_hits();
  return false;
}

std::optional<Store::Size> try_local_get(Core& core, std::string_view key, Bytes into) {
  if (is_on_gpu(into) || key.empty() || key.size() > max_key_size) return std::nullopt;
  const auto [store, is_last_chance] = core.membership.ready_store(key);
  if (!store || store->transport != Transport::local || !store->has_ample_lease()) return std::nullopt;
  const Layout& layout = store->layout;
  const Fingerprint fingerprint = layout.fingerprint(key);
  Located found;
  Bytes touched;
  try {
    Bucket bucket;
    for (const Slot first : layout.buckets_of(fingerprint)) {
      store->region.read(Layout::offset_of(first), bucket);
      const auto* const entry = std::ranges::find(bucket, fingerprint, &Entry::key);
      if (entry == bucket.end()) continue;
      found = {*entry, first + static_cast<std::uint64_t>(entry - bucket.begin())};
      break;
    }
    if (found.entry.key != fingerprint) {
      if (!is_last_chance || layout.disk != 0) return std::nullopt;
      if (store->note_miss()) report_from_local_get(*store);
      return Store::Size();
    }
    if (!found.entry.whole() || !layout.holds(found) || found.entry.size() > into.size()) return std::nullopt;
    order_loads();
    touched = into.first(found.entry.size());
    store->region.read(layout.values_offset + found.entry.start(), touched);
    order_loads();
    Entry now;
    store->region.read(Layout::offset_of(found.slot), bytes_of(now));
    if (now != found.entry) return clear(touched), std::nullopt;
  } catch (const Error&) {
    clear(touched);
    return std::nullopt;
  }
  if (store->note_hit(found)) report_from_local_get(*store);
  return found.entry.size();
}

}  // namespace longarm::store
