#include "store/shard.hpp"

#include <longarm/gpu.hpp>
#include <thread>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/thread_sanitizer.hpp"
#include "base/units.hpp"

namespace longarm::store {
namespace {

/// A page fault on a server's thread would hold up all its clients, and running out of memory there is fatal.
Region resident_region(std::uint64_t size) {
  Region region = Region::create(size, Access::read);
  const Bytes bytes = region.bytes();
  for (std::size_t at = 0; at < bytes.size(); at += page_size()) *static_cast<volatile std::byte*>(&bytes[at]) = {};
  // Clients read it while it changes. An entry's seal and a value's checksum tell them when it has.
  thread_sanitizer::allow_races({bytes.data(), bytes.size()});
  return region;
}

std::uint64_t checksum_if_short(const Fingerprint& key, ConstBytes value) {
  return value.size() <= longest_checksummed ? checksum_of(key, value) : 0;
}

}  // namespace

/// A put whose value is on its way. If it never gets there, its reservation is given back.
struct Shard::Arrival {
  ~Arrival() {
    if (shard) shard->abandon(reservation);
  }

  std::shared_ptr<Shard> shard;  // Null once the table has the reservation.
  Table::Reservation reservation;
  Key key;
};

Shard::Shard(Server& server, std::string_view name, const Layout& its_layout, const std::filesystem::path& dir)
    : names(name),
      layout(its_layout),
      region(resident_region(layout.values_offset + layout.capacity)),
      entry(server.options().name.empty() ? std::nullopt : std::optional(server.registry_entry())),
      disk(dir.empty() ? nullptr : std::make_unique<DiskLog>(dir, name, layout)),
      table(layout, region.bytes()),
      ownership(server.id()),
      is_unwritten(disk ? layout.slots() : 0),
      values_(server.pin(region.bytes().subspan(layout.values_offset), std::make_shared<Region>(region))) {
  if (disk) disk->describe(table.totals());
}

StoreStatus Shard::status() const {
  const std::lock_guard lock(mutex);
  return table.header().status(names.store);
}

void Shard::sweep(const std::function<void(Slot, const Stored&)>& visit) {
  constexpr std::uint64_t slots_at_once = 4096;  // Puts wait meanwhile.
  for (std::uint64_t first = 0; first < layout.slots(); first += slots_at_once, std::this_thread::yield()) {
    const std::lock_guard lock(mutex);
    for (auto slot = static_cast<Slot>(first); slot < std::min(first + slots_at_once, layout.slots()); ++slot) {
      if (const Stored* stored = table.stored(slot)) visit(slot, *stored);
    }
  }
}

bool Shard::copy_out(const Snapshot& value, Bytes into) {
  constexpr std::size_t bytes_at_once = 256_KiB;
  for (std::size_t done = 0; done < into.size(); done += bytes_at_once) {
    const std::lock_guard lock(mutex);
    if (table.entry(value.slot) != value.entry) return false;
    std::memcpy(into.data() + done, values_.data() + value.entry.start() + done,
                std::min(bytes_at_once, into.size() - done));
  }
  return true;
}

bool Shard::bring_back(std::string_view key, ConstBytes value, const DiskLog::Place& place) {
  Key its{layout.fingerprint(key), {std::string(key), hash_key(key), LeaseTime::max(), place.segment}};
  if (place.expires != WallTime())
    its.ttl = std::max(1ms, std::chrono::floor<Duration>(place.expires - std::chrono::system_clock::now()));
  const std::uint64_t checksum = checksum_if_short(its.fingerprint, value);
  std::unique_lock lock(mutex);
  if (table.find(its.fingerprint)) return true;
  const std::optional<Table::Reservation> reservation =
      value.size() <= layout.capacity ? table.reserve(value.size()) : std::nullopt;
  if (!reservation) return false;
  lock.unlock();
  copy_bytes(values_.bytes().subspan(reservation->start, value.size()), value);
  lock.lock();
  const bool is_there = table.find(its.fingerprint).has_value();
  const bool is_wanted = !is_there && disk->find(its.fingerprint);
  if (is_wanted) {
    store(*reservation, std::move(its), checksum);
    ++table.totals().disk_hits;
  } else {
    table.release(*reservation);
  }
  resume_waiting(std::move(lock));
  return is_there || is_wanted;
}

Duration Shard::expire() {
  const std::lock_guard lock(mutex);
  const LeaseTime now = LeaseClock::now();
  next_expiry_ = table.expire(now);
  // The caller's own clock may stand still while the host is suspended.
  return next_expiry_ == LeaseTime::max()
             ? Duration::max()
             : std::clamp<Duration>(std::chrono::ceil<Duration>(next_expiry_ - now), 0ms, 1s);
}

Shard::Key Shard::key_of(const CallArgs& request) const {
  return {layout.fingerprint(request.key),
          {std::string(request.key), hash_key(request.key)},
          request.epoch,
          request.time,
          request.ticket};
}

Answer Shard::judge(const Key& key) {
  const bool checks_owner = entry && layout.immutable == 0;
  if (key.ticket != no_ticket) {
    const bool is_needless = is_leaving || table.find(key.fingerprint) || (disk && disk->find(key.fingerprint));
    if (is_needless || layout.immutable != 0) return {is_needless ? Verdict::absent : Verdict::done};
    return {entry ? ownership.judge_offer(key.stored.hash, key.ticket, entry->lease(), LeaseClock::now())
                  : Verdict::absent};
  }
  if (key.epoch == no_epoch || !checks_owner) return {};
  const RegistryLease lease = entry->lease();
  return {ownership.judge(key.stored.hash, key.epoch, lease),
          static_cast<std::uint32_t>(ownership.read_lease(lease).count()), ownership.epoch()};
}

void Shard::start_put(Call call) {
  const CallArgs request = CallArgs::decode(call.args());
  check_key(request.key);
  if (call.input_size() > std::min<std::uint64_t>(layout.capacity, max_value_size)) {
    return call.fail(fmt::format("a value of {} is too large for this store", format_size(call.input_size())));
  }
  Put put{std::move(call), key_of(request)};
  std::unique_lock lock(mutex);
  count(request.hits);
  if (Answer answer = judge(put.key); answer.verdict != Verdict::done) {
    lock.unlock();
    return put.call.reply(bytes_of(answer));
  }
  put.reservation = table.reserve(put.call.input_size());
  if (!put.reservation) return waiting_.push_back(std::move(put));
  lock.unlock();
  receive(std::move(put));
}

void Shard::receive(Put put) {
  auto arrival = std::make_shared<Arrival>();
  arrival->shard = shared_from_this();
  arrival->reservation = *put.reservation;
  arrival->key = std::move(put.key);
  put.call.receive(values_.slice(arrival->reservation.start, arrival->reservation.size),
                   [arrival](Call call) { std::exchange(arrival->shard, nullptr)->commit(*arrival, std::move(call)); });
}

void Shard::commit(Arrival& arrival, Call call) {
  Key& key = arrival.key;
  const ConstBytes value = values_.bytes().subspan(arrival.reservation.start, arrival.reservation.size);
  const std::uint64_t checksum = checksum_if_short(key.fingerprint, value);
  std::unique_lock lock(mutex);
  Answer answer = judge(key);  // Again, since the value may have taken long.
  if (answer.verdict == Verdict::done) {
    ++(key.ticket == no_ticket ? table.totals().puts : table.totals().received);
    ownership.note_write(key.stored.hash);
    const std::optional<DiskLog::Place> written = disk ? disk->find(key.fingerprint) : std::nullopt;
    if (written && written->expires == WallTime() && key.ttl == 0ms) {
      key.stored.segment = written->segment;
    } else if (disk) {
      disk->forget(key.fingerprint, key.stored.key);  // It may have another time to live.
    }
    answer.stored = store(arrival.reservation, std::move(key), checksum);
  } else {
    table.release(arrival.reservation);
  }
  resume_waiting(std::move(lock));
  call.reply(bytes_of(answer));
}

Located Shard::store(const Table::Reservation& reservation, Key key, std::uint64_t checksum) {
  if (key.ttl > 0ms) key.stored.expires = LeaseClock::now() + key.ttl;
  if (key.stored.expires < next_expiry_) {
    next_expiry_ = key.stored.expires;
    if (on_earlier_expiry) on_earlier_expiry();
  }
  const Located stored = table.commit(reservation, key.fingerprint, checksum, std::move(key.stored));
  keep_on_disk(static_cast<Slot>(stored.slot));
  return stored;
}

void Shard::count(const Hits& hits) {
  table.count(hits);
  for (std::uint32_t index = 0; disk && index < hits.slot_count; ++index) keep_on_disk(hits.slots[index]);
}

void Shard::keep_on_disk(Slot slot) {
  const Stored* stored = disk ? table.stored(slot) : nullptr;
  if (stored == nullptr || stored->segment >= disk->first_lasting_segment() || is_unwritten[slot]) return;
  is_unwritten[slot] = true;
  unwritten.push_back(slot);
  if (unwritten.size() == 1) disk_work.notify_all();
}

void Shard::abandon(const Table::Reservation& reservation) {
  std::unique_lock lock(mutex);
  table.release(reservation);
  resume_waiting(std::move(lock));
}

// Puts wait only for other reservations, and this runs whenever one of those goes.
void Shard::resume_waiting(std::unique_lock<std::mutex> lock) {
  std::list<Put> resumed;
  std::uint64_t too_large = UINT64_MAX;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto put = next++;
    if (!put->call.cancelled()) {
      if (put->call.input_size() < too_large) put->reservation = table.reserve(put->call.input_size());
      if (!put->reservation) {
        too_large = std::min(too_large, put->call.input_size());
        continue;
      }
    }
    resumed.splice(resumed.end(), waiting_, put);
  }
  lock.unlock();
  for (Put& put : resumed) {
    if (put.reservation) receive(std::move(put));
  }
}

void Shard::erase(Call call) {
  const CallArgs request = CallArgs::decode(call.args());
  Key key = key_of(request);
  key.ticket = no_ticket;
  std::unique_lock lock(mutex);
  count(request.hits);
  Answer answer = judge(key);
  if (answer.verdict == Verdict::done) {
    ownership.note_write(key.stored.hash);
    const std::optional<Slot> slot = table.find(key.fingerprint);
    if (slot) table.erase(*slot);
    if (!slot && !(disk && disk->find(key.fingerprint))) answer.verdict = Verdict::absent;
    if (disk && disk->forget(key.fingerprint, request.key)) disk_work.notify_all();
  }
  lock.unlock();
  call.reply(bytes_of(answer));
}

// A put may take the value's place while it is being sent. The client finds that out as it does for a read.
void Shard::get(Call call) {
  const CallArgs request = CallArgs::decode(call.args());
  const Fingerprint fingerprint = layout.fingerprint(request.key);
  Answer answer{.verdict = Verdict::absent, .stored = {.entry = {.key = fingerprint}}};
  std::unique_lock lock(mutex);
  if (const std::optional<Slot> slot = table.find(fingerprint)) answer = {.stored = {table.entry(*slot), *slot}};
  lock.unlock();
  const Entry& found = answer.stored.entry;
  const std::uint64_t size = found.size();
  if (size == 0 || size > std::min<std::uint64_t>(call.output_space(), longest_asked_for))
    return call.reply(bytes_of(answer));
  call.reply(bytes_of(answer), values_.slice(found.start(), size));
}

void Shard::count_hits(Call call) {
  const CallArgs request = CallArgs::decode(call.args());
  std::unique_lock lock(mutex);
  count(request.hits);
  Answer answer = judge({.fingerprint{}, .stored{}, .epoch = request.epoch});
  lock.unlock();
  call.reply(bytes_of(answer));
}

void Shard::give_ticket(Call call) {
  const CallArgs request = CallArgs::decode(call.args());
  std::unique_lock lock(mutex);
  Answer answer{.number = entry ? ownership.issue_ticket(request.ticket, LeaseClock::now()) : no_ticket};
  lock.unlock();
  call.reply(bytes_of(answer));
}

}  // namespace longarm::store
