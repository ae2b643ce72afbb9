#pragma once
// The short way for a blocking transfer that is one work request. It needs no task unless the answer is slow.

#include "client/peer.hpp"

namespace longarm::detail {

/// Hands a request that was posted, when the peer had had `resets`, over to a task with a deadline.
Operation<void> adopt_posted(const std::shared_ptr<Engine>& engine, const std::shared_ptr<OpenRegion>& region,
                             fabric::Opcode opcode, ConstExtent extent, WaitOptions options, std::uint64_t batch,
                             std::uint64_t resets);

/// The extent has been checked. Returns false, having done nothing, if it has to go the long way.
template <fabric::Opcode opcode>
[[gnu::always_inline]] inline bool transfer_express(const std::shared_ptr<Engine>& engine,
                                                    const std::shared_ptr<OpenRegion>& region, ConstExtent extent,
                                                    const WaitOptions& options) {
  constexpr bool writing = opcode == fabric::Opcode::write;
  const auto& [offset, bytes] = extent;
  engine->catch_up();
  Peer& peer = *region->peer;
  if (!region->ready || peer.transfers().has_waiting() || bytes.empty()) return false;
  link::Channel& channel = peer.channel();
  link::Domain& domain = channel.lane().domain();
  const fabric::Capabilities& device = domain.capabilities();
  const OpenRegion::Stretch remote = region->stretch_at(offset);
  if (bytes.size() > std::min({remote.end - offset, device.max_msg_sz, link::Channel::max_request_bytes})) return false;

  fabric::Request request{.opcode = opcode,
                          .copied = writing && device.offloaded && bytes.size() <= device.max_inline,
                          .length = static_cast<std::uint32_t>(bytes.size()),
                          .local = const_cast<std::byte*>(bytes.data()),
                          .remote_key = remote.key,
                          .remote_address = region->address + offset};
  std::unique_ptr<Lease, Lease::Release> lease(engine->pins().hold(bytes));
  if (device.offloaded && !request.copied) {
    if (!lease) return false;
    const link::Keys::Piece& registered = lease->keys(domain).at(bytes.data());
    if (bytes.data() + bytes.size() > registered.end) return false;
    request.local_key = registered.local_key;
  }
  const std::uint64_t batch = channel.post_alone(request);
  if (batch == 0) return false;

  const std::uint64_t resets = peer.resets();
  const bool quick = engine->spin_until([&] { return peer.resets() != resets || channel.batches_done() >= batch; });
  if (!quick || peer.resets() != resets) [[unlikely]] {
    Operation<void> rest = adopt_posted(engine, region, opcode, extent, options, batch, resets);
    lease.reset();
    rest.wait();
  }
  return true;
}

}  // namespace longarm::detail
