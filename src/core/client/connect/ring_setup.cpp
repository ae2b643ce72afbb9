#include "client/connect/ring_setup.hpp"

#include "base/log.hpp"

namespace longarm::detail {

RingSetup::RingSetup(Peer& peer, std::function<void(Outcome)> on_done) : peer_(peer), on_done_(std::move(on_done)) {
  peer.send({wire::MessageType::offer_rings, [](wire::Writer& out) { out.put(local::host_identity()); },
             [this](wire::Reader* reply) { take_offer(reply); }});
}

void RingSetup::take_offer(wire::Reader* reply) {
  const wire::RingsOffer rings = reply != nullptr ? wire::RingsOffer::decode(*reply) : wire::RingsOffer();
  // Anyone on this host can bind the socket that a server elsewhere names.
  if (rings.offer.state != wire::LocalOffer::State::offered || rings.host == 0 || rings.host != local::host_identity())
    return on_done_(Outcome::impossible);
  fetch_.emplace(
      peer_, rings.offer, rings.host, [this](auto fetched) { start(std::move(fetched)); }, false);
}

void RingSetup::start(Result<std::optional<local::LocalDescriptors>> fetched) {
  fetch_.reset();
  try {
    const std::optional<local::LocalDescriptors> descriptors = fetched.value();
    if (!descriptors) return on_done_(Outcome::worth_another_try);
    peer_.channel().queue_pair().add_rings(map_sealed(descriptors->region, fabric::ring_memory_size, true));
  } catch (const Error& error) {
    log(LogLevel::info, "calls to {} stay on tcp: {}", peer_.name(), error.what());
    return on_done_(Outcome::impossible);
  }
  peer_.send(
      {wire::MessageType::start_rings, [](wire::Writer&) {},
       [this](const wire::Reader* reply) { on_done_(reply != nullptr ? Outcome::started : Outcome::impossible); }});
}

}  // namespace longarm::detail
