#pragma once

#include "base/socket_address.hpp"
#include "server/accept/local_listener.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

/// Decides whether one session's client may map a region or have rings, and keeps its tickets. Of each kind, only
/// the latest is valid.
///
/// Any user of this host can redeem a ticket, so one must never travel to another host, where it could be overheard.
class LocalOffers {
 public:
  /// With no `tickets`, the local transport is turned off. `host` is this server's `local::host_identity`.
  LocalOffers(Tickets* tickets, std::uint64_t host, const SocketAddress& peer)
      : tickets_(tickets), host_(host), peer_(peer) {}
  LocalOffers(const LocalOffers&) = delete;
  LocalOffers& operator=(const LocalOffers&) = delete;
  ~LocalOffers() {
    withdraw(ticket_);
    withdraw(rings_ticket_);
  }

  /// For a region that the session has open.
  wire::LocalOffer offer(const ServedRegionRef& region, const std::shared_ptr<Grant>& grant, std::uint64_t client_host);
  wire::RingsOffer offer_rings(std::uint64_t client_host);
  /// Throws `protocol` unless the client has fetched them.
  Mapping take_rings();

 private:
  bool is_on_this_host(std::uint64_t client_host);
  void withdraw(std::uint64_t& ticket);

  Tickets* tickets_;
  std::uint64_t host_;
  SocketAddress peer_;
  std::optional<bool> has_own_address_;
  std::uint64_t ticket_ = 0;
  std::uint64_t rings_ticket_ = 0;
  std::shared_ptr<OfferedRings> rings_;
};

}  // namespace longarm::detail
