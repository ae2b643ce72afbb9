#pragma once

#include <longarm/coroutine.hpp>

#include "store/shard.hpp"

namespace longarm::store {

/// Offers a shard's values to the servers that are to have them after one change of the list. It has a client of its
/// own. One thread at a time may use it, and any may `cancel`.
class Handover {
 public:
  /// `members` are those that take values, and `servers` has their entries. `before` is for an immutable store: the
  /// members that have been offered their values already.
  Handover(Shard& shard, std::uint64_t own_id, const std::vector<ServiceInfo>& servers, Members members,
           Members before);

  [[nodiscard]] const Client& client() const { return client_; }

  /// For a store that isn't immutable, before it gives up its keys. It waits a second at most. Members that give no
  /// ticket get no values.
  void take_tickets(const Members& from);
  [[nodiscard]] bool has_ticket_for(KeyHash key) const;

  /// Sends the values that were hidden in `epoch`, or all of an immutable store's. Returns whether every server took
  /// its part.
  bool run(Epoch epoch, TimePoint limit);
  void cancel() const { client_.close(); }

 private:
  struct Peer {
    ServiceInfo server;
    std::optional<Connection> connection{};
    Ticket ticket = no_ticket;
    std::optional<TimePoint> refusing_since{};
  };

  Operation<void> connect(Peer& peer, bool takes_ticket);
  [[nodiscard]] std::vector<Peer*> peers_for(const Stored& value, Epoch epoch);
  Operation<void> send_all(Epoch epoch);
  Operation<void> send(Shard::Snapshot value, std::vector<Peer*> peers);
  Operation<void> offer(Peer& peer, const Stored& stored, ConstBytes value);
  void give_up_on(Peer& peer, std::string_view why);

  Shard& shard_;
  const std::uint64_t own_id_;
  const Members members_;
  const Members before_;
  const Client client_;
  std::map<std::uint64_t, Peer> peers_;
  bool is_complete_ = true;
};

}  // namespace longarm::store
