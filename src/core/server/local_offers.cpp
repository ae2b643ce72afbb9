#include "server/local_offers.hpp"

#include <algorithm>

namespace longarm::detail {

wire::LocalOffer LocalOffers::offer(const ServedRegionRef& region, const std::shared_ptr<Grant>& grant,
                                    std::uint64_t client_host) {
  using State = wire::LocalOffer::State;
  if (tickets_ == nullptr) return {.state = State::turned_off};
  if (!is_on_this_host(client_host)) return {.state = State::other_host};
  const RegionMemory& memory = *grant->memory;
  if (memory.kind == RegionMemory::Kind::wrapped) return {.state = State::wrapped};
  if (memory.kind == RegionMemory::Kind::gpu && memory.counted_descriptor && !memory.descriptor) {
    return {.state = State::wrapped};
  }
  if (memory.kind == RegionMemory::Kind::gpu && !grant->token.empty()) return {.state = State::not_for_token};
  if (!memory.descriptor) return {.state = State::no_descriptor};
  withdraw(ticket_);
  ticket_ = tickets_->issue({.region = region, .grant = grant});
  return {State::offered, tickets_->socket_name(), ticket_, grant->status_slot};
}

wire::RingsOffer LocalOffers::offer_rings(std::uint64_t client_host) {
  using State = wire::LocalOffer::State;
  if (tickets_ == nullptr) return {.offer{.state = State::turned_off}};
  if (host_ == 0 || client_host != host_) return {.offer{.state = State::other_host}};
  withdraw(rings_ticket_);
  rings_ = std::make_shared<OfferedRings>();
  rings_ticket_ = tickets_->issue({.rings = rings_});
  return {{State::offered, tickets_->socket_name(), rings_ticket_}, host_};
}

Mapping LocalOffers::take_rings() {
  Mapping memory = rings_ ? std::exchange(rings_, nullptr)->take() : Mapping();
  if (memory.bytes().empty()) fail(Errc::protocol, "it started rings that it hadn't fetched");
  return memory;
}

bool LocalOffers::is_on_this_host(std::uint64_t client_host) {
  if (host_ != 0 && client_host != 0) return client_host == host_;
  if (!has_own_address_) {
    const auto is_peer = [&](const InterfaceAddress& own) { return own.address == peer_.with_port(0); };
    has_own_address_ = peer_.is_loopback() || std::ranges::any_of(host_addresses(), is_peer);
  }
  return *has_own_address_;
}

void LocalOffers::withdraw(std::uint64_t& ticket) {
  if (ticket != 0) tickets_->redeem(std::exchange(ticket, 0));
}

}  // namespace longarm::detail
