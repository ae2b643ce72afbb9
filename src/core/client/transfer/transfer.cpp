#include "base/text.hpp"
#include "client/transfer/transfer_kinds.hpp"

namespace longarm::detail {

Transfer::Transfer(const std::shared_ptr<OpenRegion>& its_region, fabric::Opcode its_opcode, const WaitOptions& options)
    : PeerTask(*its_region->peer, Kind::transfer, options.timeout),
      region(its_region),
      opcode(its_opcode),
      flushes(its_opcode == fabric::Opcode::write && its_region->info.on_gpu) {}

Transfer& Transfer::enqueue() {
  if (next == last) {
    end();
  } else {
    peer->transfers().add(*this);
    peer->started(*this);
  }
  return *this;
}

std::string Transfer::activity() const {
  return fmt::format("{} region {}", opcode == fabric::Opcode::read ? "reading" : "writing", quote(region->info.name));
}

bool Transfer::withdraw() {
  if (last_batch == 0 || last_batch <= peer->channel().batches_done()) return true;
  peer->transfers().stop_posting(*this);
  return false;
}

Transfer& SingleTransfer::start() {
  const queues::KeyedRange remote = region->range_at(piece_.offset);
  if (remote.length < piece_.length || flushes || peer->transfers().has_waiting() || scheduler().batching())
    return enqueue();

  queues::Channel& channel = peer->channel();
  const queues::RequestLimits& limits = channel.limits();
  const memory::Keys::Segment* const registration = limits.needs_keys && piece_.lease != nullptr
                                                        ? piece_.lease->known_registration(piece_.local, limits.domain)
                                                        : nullptr;
  const fabric::WorkRequest request =
      queues::first_request(opcode, queues::local_range(piece_.local, piece_.length, registration), remote, limits);
  if (request.length != piece_.length || (limits.needs_keys && registration == nullptr && !request.copied))
    return enqueue();

  const std::uint64_t batch = channel.post_alone(request);
  if (batch == 0) return enqueue();
  next = last;
  peer->adopt(*this, batch);
  return *this;
}

}  // namespace longarm::detail
