#include "store/writing.hpp"

#include <cstring>
#include <unordered_set>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::store {
namespace {

// A put that is under way holds its reservation, so one job takes little of a small store.
constexpr std::size_t most_calls = 32;
constexpr std::uint64_t most_bytes_under_way = 64_MiB;
constexpr std::uint64_t most_share_under_way = 8;

// A call's timeout is for all of it, so it allows for a link this slow, and for the calls ahead of it.
constexpr std::uint64_t slowest_bytes_a_second = 16_MiB;
constexpr std::uint64_t least_cost_of_call = 4_KiB;

}  // namespace

Writing::Writing(std::shared_ptr<Core> its_core, std::vector<KeyValue> puts)
    : Job(std::move(its_core), true), items_(std::move(puts)), erases_(false) {
  // Calls may overtake each other, so only the last value of a key is sent.
  std::unordered_set<std::string_view> later;
  std::vector<Item> kept;
  for (Item item = items_.size(); item-- > 0;) {
    const auto& [key, value] = items_[item];
    check_key(key);
    if (value.size() > max_value_size) {
      fail(Errc::too_large, "the value of key {} is {} bytes, but the limit is {}; split it over several keys",
           quote(key), value.size(), format_size(max_value_size));
    }
    if (items_.size() == 1 || later.insert(key).second) kept.push_back(item);
  }
  for (auto item = kept.rbegin(); item != kept.rend(); ++item) add(*item);
}

Writing::Writing(std::shared_ptr<Core> its_core, std::string_view key_to_erase)
    : Job(std::move(its_core), true), items_{{std::string(key_to_erase), {}}}, erases_(true) {
  check_key(key_to_erase);
  add(0);
}

void Writing::assign(Item item, const Shard& shard) {
  const auto& [key, value] = items_[item];
  if (value.size() <= shard.largest_value) return;
  fail(Errc::too_large, "the value of key {} is {} bytes, but its server takes {}; raise {}", quote(key), value.size(),
       format_size(shard.largest_value),
       shard.largest_value == shard.layout.capacity ? "the store's capacity" : "the server's max_payload");
}

bool Writing::has_room(const Part& part) const {
  const std::uint64_t most_bytes = std::min(most_bytes_under_way, part.shard->layout.capacity / most_share_under_way);
  return part.trips < most_calls && part.bytes + items_[part.queue.front()].value.size() <= most_bytes;
}

void Writing::send(Trip& trip) {
  const auto& [key, value] = items_[trip.items.emplace_back(trip.part->queue.front())];
  trip.part->queue.pop_front();
  trip.bytes = value.size();

  Shard& shard = *trip.part->shard;
  const std::uint64_t cost = std::max(trip.bytes, least_cost_of_call);
  trip.guard = {&shard, [cost](Shard* of) { of->bytes_being_put -= cost; }};
  const Duration allowance((shard.bytes_being_put += cost) * 1000 / slowest_bytes_a_second);
  const Duration timeout = std::min(core->timeout, Duration::max() - allowance) + allowance;
  trip.operation = shard.connection
                       .async_call(erases_ ? core->names.erase : core->names.put, shard.request_for(key),
                                   {.input = value, .timeout = timeout})
                       .then([&trip](Reply reply) { trip.result = std::move(reply.result); });
}

void Writing::receive(Trip& trip) {
  const Shard& shard = *trip.part->shard;
  if (trip.result.size() < (erases_ ? 1 : sizeof(Located))) {
    fail(Errc::protocol, "the answer of store {} is too short", quote(core->names.store));
  }
  if (erases_) {
    erased_ = trip.result[0] != 0;
    core->known.forget(shard.layout.fingerprint(items_[0].key));
  } else if (shard.transport != Transport::local) {
    Located stored;
    std::memcpy(&stored, trip.result.data(), sizeof stored);
    core->known.note(stored);
  }
}

}  // namespace longarm::store
