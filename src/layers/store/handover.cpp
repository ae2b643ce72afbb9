#include "store/handover.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"

namespace longarm::store {
namespace {

/// A server that is silent, or isn't ready for its keys, for this long gets no more.
constexpr Duration patience = 5s;

Client client_of(const Shard& shard) {
  ClientOptions options = shard.entry.value().client_options();
  options.shared = true;
  options.wait_for_server = false;
  options.all_links = false;
  return Client(options);
}

}  // namespace

Handover::Handover(Shard& shard, std::uint64_t own_id, const std::vector<ServiceInfo>& servers, Members members,
                   Members before)
    : shard_(shard),
      own_id_(own_id),
      members_(std::move(members)),
      before_(std::move(before)),
      client_(client_of(shard)) {
  for (const ServiceInfo& server : servers) {
    if (server.server_id != own_id)
      peers_.emplace(server.server_id, Peer{server, {}, shard.layout.immutable != 0 ? any_ticket : no_ticket});
  }
}

Operation<void> Handover::connect(Peer& peer, bool takes_ticket) {
  const Duration timeout = takes_ticket ? 500ms : patience;
  try {
    const ConnectOptions options{timeout};
    peer.connection = co_await client_.async_connect(peer.server, options);
    if (!takes_ticket) co_return;
    const std::string args = CallArgs::encode({}, no_epoch, {}, {}, own_id_);
    const CallOptions brief{.timeout = timeout};
    const Reply reply = co_await peer.connection->async_call(shard_.names.ticket, args, brief);
    peer.ticket = Answer::decode(reply.result).number;
  } catch (const Error& error) {
    give_up_on(peer, error.what());
  }
}

void Handover::take_tickets(const Members& from) {
  std::vector<Operation<void>> asking;
  for (const Member& member : from) {
    if (const auto peer = peers_.find(member.server_id); peer != peers_.end())
      asking.push_back(connect(peer->second, true));
  }
  wait_all(asking);
}

bool Handover::has_ticket_for(KeyHash key) const {
  const Member* owner = owner_of(key, members_);
  const auto peer = owner != nullptr ? peers_.find(owner->server_id) : peers_.end();
  return peer != peers_.end() && peer->second.ticket != no_ticket;
}

bool Handover::run(Epoch epoch, TimePoint limit) try {
  Operation<void> sending = send_all(epoch);
  if (sending.wait_for(limit == never ? Duration::max() : std::chrono::ceil<Duration>(limit - Clock::now()))) {
    sending.wait();
    return is_complete_;
  }
  log(LogLevel::warning, "store {} has run out of time to hand over its keys", quote(shard_.names.store));
  cancel();
  return false;
} catch (const std::exception& error) {
  log(LogLevel::debug, "store {} has stopped handing over keys: {}", quote(shard_.names.store), error.what());
  return false;
}

std::vector<Handover::Peer*> Handover::peers_for(const Stored& value, Epoch epoch) {
  const auto holders_among = [&](const Members& members) {
    std::vector<std::uint64_t> holders;
    const unsigned copies = copies_of(members);
    for (const std::size_t index : order_for(value.hash, members, copies)) {
      if (holders.size() < copies) holders.push_back(members[index].server_id);
    }
    return holders;
  };
  std::vector<Peer*> peers;
  if (value.hidden_in != epoch) return peers;
  std::vector<std::uint64_t> had = holders_among(before_);
  if (std::ranges::count(had, own_id_) == 0) had.clear();  // It came here because a holder didn't answer.
  for (const std::uint64_t holder : holders_among(members_)) {
    const auto peer = peers_.find(holder);
    if (peer != peers_.end() && peer->second.ticket != no_ticket && std::ranges::count(had, holder) == 0)
      peers.push_back(&peer->second);
  }
  return peers;
}

Operation<void> Handover::send_all(Epoch epoch) {
  constexpr std::size_t most_values = 32;
  constexpr std::uint64_t most_bytes = 16_MiB;
  constexpr Slot slots_at_once = 256;
  std::deque<std::pair<std::uint64_t, Operation<void>>> in_flight;
  std::uint64_t bytes = 0;
  for (Slot first = 0; first < shard_.layout.slots(); first += slots_at_once) {
    std::vector<Shard::Snapshot> values;
    std::unique_lock lock(shard_.mutex);
    for (Slot slot = first; slot < first + slots_at_once; ++slot) {
      if (const Stored* stored = shard_.table.stored(slot)) values.push_back({slot, shard_.table.entry(slot), *stored});
    }
    lock.unlock();
    if (first / slots_at_once % 64 == 0) co_await client_.async_sleep(0ms);  // So that a cancel is noticed.
    for (Shard::Snapshot& value : values) {
      std::vector<Peer*> peers = peers_for(value.stored, epoch);
      if (peers.empty()) continue;
      for (Peer* peer : peers) {
        if (!peer->connection) co_await connect(*peer, false);
      }
      const std::uint64_t size = value.entry.size();
      for (; in_flight.size() == most_values || (!in_flight.empty() && bytes + size > most_bytes);
           in_flight.pop_front()) {
        co_await in_flight.front().second;
        bytes -= in_flight.front().first;
      }
      bytes += size;
      in_flight.emplace_back(size, send(std::move(value), std::move(peers)));
    }
  }
  for (auto& each : in_flight) co_await each.second;
}

Operation<void> Handover::send(Shard::Snapshot value, std::vector<Peer*> peers) {
  std::vector<std::byte> bytes(value.entry.size());
  if (!shard_.copy_out(value, bytes)) co_return;
  for (Peer* peer : peers) co_await offer(*peer, value.stored, bytes);
  const std::lock_guard lock(shard_.mutex);
  // An immutable value stays until it is evicted, for clients that have an older list.
  if (value.stored.hidden_in != no_epoch && shard_.table.entry(value.slot) == value.entry)
    shard_.table.erase(value.slot);
}

Operation<void> Handover::offer(Peer& peer, const Stored& stored, ConstBytes value) {
  const CallOptions options{.input = value, .timeout = patience, .timeout_follows_progress = true};
  while (peer.ticket != no_ticket) {
    const bool expires = stored.expires != LeaseTime::max();
    const Duration ttl = expires ? std::chrono::floor<Duration>(stored.expires - LeaseClock::now()) : 0ms;
    if (expires && ttl <= 0ms) break;
    const std::string args = CallArgs::encode(stored.key, no_epoch, {}, ttl, peer.ticket);
    Result<Reply> reply = co_await peer.connection.value().async_call(shard_.names.put, args, options).as_result();
    if (!reply) {
      const Errc code = reply.error().errc();
      if (code != Errc::too_large && code != Errc::handler_failed) give_up_on(peer, reply.error().what());
      break;
    }
    const Verdict verdict = Answer::decode(reply.value().result).verdict;
    if (verdict == Verdict::done || verdict == Verdict::absent) {
      peer.refusing_since.reset();
      break;
    }
    peer.refusing_since = peer.refusing_since.value_or(Clock::now());
    if (Clock::now() - *peer.refusing_since > patience) give_up_on(peer, "it isn't ready for them");
    co_await client_.async_sleep(20ms);
  }
}

void Handover::give_up_on(Peer& peer, std::string_view why) {
  if (std::exchange(is_complete_, false)) {
    log(LogLevel::info, "store {} hands no keys over to {}: {}", quote(shard_.names.store),
        printable(peer.server.addresses.front()), why);
  }
  peer.ticket = no_ticket;
}

}  // namespace longarm::store
