#include "store/writing.hpp"

#include <cstring>
#include <unordered_set>

#include "base/at_exit.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::store {
namespace {

// A put that is under way holds its reservation, so one job takes little of a small store.
constexpr std::size_t most_calls = 32;
constexpr std::uint64_t most_bytes_under_way = 64_MiB;
constexpr std::uint64_t most_share_under_way = 8;

// A card doesn't show a payload's progress, so a call's timeout allows for a link this slow, and for the calls ahead.
constexpr std::uint64_t slowest_bytes_a_second = 16_MiB;
constexpr std::uint64_t least_cost_of_call = 4_KiB;

Error explain(Verdict refusal, const std::string& address) {
  if (refusal != Verdict::not_settled)
    return make_error(Errc::stale, "by its own list, {} doesn't own the key", printable(address));
  return make_error(Errc::unreachable, "{} is waiting for the registry, or for another server of the store",
                    printable(address));
}

}  // namespace

Writing::Writing(Core& its_core, std::vector<KeyValue> puts, const PutOptions& options)
    : Job(its_core, true),
      items_(std::move(puts)),
      copies_(core.membership.copies()),
      ttl_(options.ttl.value_or(0ms)),
      erases_(false) {
  if (options.ttl && ttl_ <= 0ms) fail(Errc::invalid_argument, "ttl must be above zero; leave it unset for no limit");
  done.resize(items_.size() * copies_);
  if (copies_ > 1) chosen_.resize(done.size());
  // Calls may overtake each other, so only the last value of a key is sent.
  std::unordered_set<std::string_view> later;
  for (Item item = items_.size(); item-- > 0;) {
    const auto& [key, value] = items_[item];
    check_key(key);
    if (value.size() > max_value_size) {
      fail(Errc::too_large, "the value of key {} is {} bytes, but the limit is {}; split it over several keys",
           quote(key), value.size(), format_size(max_value_size));
    }
    if (items_.size() > 1 && !later.insert(key).second)
      std::fill_n(done.begin() + static_cast<std::ptrdiff_t>(item * copies_), copies_, true);
  }
}

Writing::Writing(Core& its_core, std::string_view key_to_erase)
    : Job(its_core, true), items_{{std::string(key_to_erase), {}}}, erases_(true) {
  check_key(key_to_erase);
  done.resize(1);
}

std::shared_ptr<ServerLink> Writing::choose_server(Item item) {
  if (copies_ == 1) return core.membership.server_to_write(put_of(item).key, {});
  chosen_[item] = 0;
  std::shared_ptr<ServerLink> server =
      core.membership.server_to_write(put_of(item).key, std::span(chosen_).subspan(item - item % copies_, copies_));
  if (server) chosen_[item] = server->member.server_id;
  return server;
}

Operation<void> Writing::erase_everywhere() {
  if (core.membership.checks_owner() || core.membership.servers().size() < 2) co_return;
  const auto servers = core.membership.servers();
  std::vector<std::shared_ptr<OpenStore>> stores;
  std::vector<Operation<void>> calls;
  for (const auto& server : servers) {
    if (server->store) calls.push_back(call(*server, *stores.emplace_back(server->store), 0));
  }
  for (Operation<void>& each : calls) static_cast<void>(co_await each.as_result());
}

void Writing::check_fit(const OpenStore& store, std::span<const Item> items) const {
  for (const Item item : items) {
    const auto& [key, value] = put_of(item);
    if (value.size() <= store.largest_value) continue;
    fail(Errc::too_large, "the value of key {} is {} bytes, but its server takes {}; raise {}", quote(key),
         value.size(), format_size(store.largest_value),
         store.largest_value == store.layout.capacity ? "the store's capacity" : "the server's max_payload");
  }
}

Operation<void> Writing::send(ServerLink& server, OpenStore& store, std::span<const Item> items) {
  check_fit(store, items);
  const std::uint64_t most_bytes = std::min(most_bytes_under_way, store.layout.capacity / most_share_under_way);
  std::vector<Operation<void>> calls(std::min(items.size(), most_calls));
  std::uint64_t bytes = 0;
  for (std::size_t started = 0, ended = 0; ended < items.size();) {
    const std::uint64_t size = started < items.size() ? put_of(items[started]).value.size() : 0;
    if (started == ended || (started < items.size() && started - ended < calls.size() && bytes + size <= most_bytes)) {
      calls[started % calls.size()] = call(server, store, items[started]);
      bytes += size;
      ++started;
    } else {
      co_await calls[ended % calls.size()];
      if (!done[items[ended]] && obstacle->errc() == Errc::unreachable) break;  // The rest would be refused too.
      bytes -= put_of(items[ended++]).value.size();
    }
  }
  co_await when_all(calls);
}

Operation<void> Writing::call(ServerLink& server, OpenStore& store, Item item) {
  const KeyValue& put = put_of(item);
  const std::uint64_t cost = store.transport == Transport::rdma ? std::max(put.value.size(), least_cost_of_call) : 0;
  bool answered = false;
  store.bytes_being_put += cost;
  const AtExit settle([&] {
    store.bytes_being_put -= cost;
    server.has_lost_put |= !answered;
  });
  const Duration allowance(store.bytes_being_put * 1000 / slowest_bytes_a_second);
  const CallOptions options{.input = put.value,
                            .timeout = std::min(core.timeout, Duration::max() - allowance) + allowance,
                            .timeout_follows_progress = true};

  const auto counted = store.count_call();
  const LeaseTime asked = LeaseClock::now();
  Operation<Reply> calling =
      store.connection.async_call(erases_ ? core.names.erase : core.names.put, store.args_for(put.key, ttl_), options);
  const Reply reply = co_await calling;
  answered = true;
  const Answer answer = store.read_answer(reply, asked);
  if (answer.verdict != Verdict::done && answer.verdict != Verdict::absent) {
    obstacle = explain(answer.verdict, server.info.addresses.front());
    co_return;
  }
  done[item] = true;
  if (erases_) {
    erased_ |= answer.verdict == Verdict::done;
    core.known.forget(store.layout.fingerprint(put.key));
  } else if (store.transport != Transport::local) {
    core.known.note(answer.stored);
  }
}

}  // namespace longarm::store
