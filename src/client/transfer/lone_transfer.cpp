#include "client/transfer/lone_transfer.hpp"

#include "client/connect/peer.hpp"

namespace longarm::detail {
namespace {

using fabric::Opcode;

/// Whether the extent is allowed, isn't empty, lies under one key, and would overtake no other.
template <Opcode opcode>
bool may_go_alone(OpenRegion& region, std::uint64_t offset, std::uint64_t length) {
  if (opcode == Opcode::write && region.info.access != Access::read_write) return false;
  return length - 1 < region.stretch_at(offset).end - offset && !region.peer->transfers().has_waiting();
}

/// For an extent that `may_go_alone`. Returns its batch, or 0 if it has to join the queue after all.
template <Opcode opcode>
std::uint64_t post_alone(OpenRegion& region, std::uint64_t offset, ConstBytes bytes, Lease* lease) {
  link::Channel& channel = region.peer->channel();
  const link::RequestLimits& limits = channel.limits();
  if (bytes.size() > limits.longest) return 0;
  const bool copied = opcode == Opcode::write && bytes.size() <= limits.longest_copied;
  std::uint32_t local_key = 0;
  if (limits.needs_keys && !copied) {
    const memory::Keys::Piece* const registered =
        lease != nullptr ? lease->known_registration(bytes, limits.domain) : nullptr;
    if (registered == nullptr) return 0;
    local_key = registered->local_key;
  }
  return channel.post_alone({.opcode = opcode,
                             .copied = copied,
                             .length = static_cast<std::uint32_t>(bytes.size()),
                             .local = const_cast<std::byte*>(bytes.data()),
                             .local_key = local_key,
                             .remote_key = region.latest_key(),
                             .remote_address = region.address + offset});
}

template <Opcode opcode>
[[gnu::noinline]] Operation<void> queue_lone(const RemoteRegion& handle, ConstExtent extent, WaitOptions options) {
  Engine& engine = *Internal::engine(handle);
  const std::shared_ptr<OpenRegion>& region = Internal::region(handle);
  return launch<void>(Internal::engine(handle), [&]() -> Task& {
    if (opcode == Opcode::write) region->check_writable();
    region->check(extent.offset, extent.bytes.size());
    region->check_usable();
    if (extent.bytes.empty()) return engine.make_ended();
    return engine.make<LoneTransfer>(engine, region, opcode, extent, options).enqueue();
  });
}

template <Opcode opcode>
[[gnu::noinline]] void queue_lone_and_wait(const RemoteRegion& handle, ConstExtent extent, WaitOptions options) {
  queue_lone<opcode>(handle, extent, options).wait();
}

struct Posted {
  Opcode opcode;
  ConstExtent extent;
  Lease* lease;
  std::uint64_t batch;
  std::uint64_t resets;  ///< The peer's, at the time.
};

/// Hands a request that was posted with no task over to one, which has a deadline.
[[gnu::noinline]] void wait_as_task(const RemoteRegion& handle, const Posted& posted, WaitOptions options) {
  std::unique_ptr<Lease, Lease::Release> lease(posted.lease);
  Engine& engine = *Internal::engine(handle);
  Peer& peer = *Internal::region(handle)->peer;
  Operation<void> rest = launch<void>(Internal::engine(handle), [&]() -> Task& {
    auto& transfer = engine.make<LoneTransfer>(engine, Internal::region(handle), posted.opcode, posted.extent, options);
    if (peer.resets() != posted.resets) {
      transfer.fail(peer.last_loss());
    } else if (peer.channel().batches_done() >= posted.batch) {
      transfer.end();
    } else {
      peer.adopt(transfer, posted.batch);
    }
    return transfer;
  });
  lease.reset();  // A callback may drop the client, and its leases with it.
  rest.wait();
}

}  // namespace

// Flattened: calls would be a fifth of the work. So what these reach only rarely is marked `noinline`,
// in other files too: link-time optimisation would otherwise inline most of the library.

template <Opcode opcode>
[[gnu::flatten]] Operation<void> start_lone(const RemoteRegion& handle, std::uint64_t offset, ConstBytes bytes,
                                            WaitOptions options) {
  Engine& engine = *Internal::engine(handle);
  const std::shared_ptr<OpenRegion>& region = Internal::region(handle);
  if (!engine.posts_at_once()) return queue_lone<opcode>(handle, {offset, bytes}, options);
  engine.catch_up();
  if (!may_go_alone<opcode>(*region, offset, bytes.size())) return queue_lone<opcode>(handle, {offset, bytes}, options);

  auto& transfer = engine.make<LoneTransfer>(engine, region, opcode, ConstExtent{offset, bytes}, options);
  const std::uint64_t batch = post_alone<opcode>(*region, offset, bytes, transfer.lease());
  if (batch != 0) [[likely]] {
    transfer.peer->adopt(transfer, batch);
  } else {
    transfer.enqueue();
  }
  if (batch == 0 || engine.fd_in_use()) engine.kick();
  return Internal::make<Operation<void>>(Pending(Internal::engine(handle), &transfer));
}

template <Opcode opcode>
[[gnu::flatten]] void run_lone(const RemoteRegion& handle, std::uint64_t offset, ConstBytes bytes,
                               WaitOptions options) {
  Engine& engine = *Internal::engine(handle);
  OpenRegion& region = *Internal::region(handle);
  engine.catch_up();
  if (!may_go_alone<opcode>(region, offset, bytes.size())) [[unlikely]] {
    return queue_lone_and_wait<opcode>(handle, {offset, bytes}, options);
  }
  Lease* const lease = engine.pins().hold(bytes);
  const std::uint64_t batch = post_alone<opcode>(region, offset, bytes, lease);
  if (batch != 0) [[likely]] {
    const Peer& peer = *region.peer;
    const std::uint64_t resets = peer.resets();
    const link::Channel& channel = peer.channel();  // Until a reset.
    const auto over = [&] { return peer.resets() != resets || channel.batches_done() >= batch; };
    if (!engine.run_quietly_until<true>(over) || peer.resets() != resets) [[unlikely]] {
      return wait_as_task(handle, {opcode, {offset, bytes}, lease, batch, resets}, options);
    }
  }
  if (lease != nullptr) lease->release();
  if (batch == 0) queue_lone_and_wait<opcode>(handle, {offset, bytes}, options);
}

template Operation<void> start_lone<Opcode::read>(const RemoteRegion&, std::uint64_t, ConstBytes, WaitOptions);
template Operation<void> start_lone<Opcode::write>(const RemoteRegion&, std::uint64_t, ConstBytes, WaitOptions);
template void run_lone<Opcode::read>(const RemoteRegion&, std::uint64_t, ConstBytes, WaitOptions);
template void run_lone<Opcode::write>(const RemoteRegion&, std::uint64_t, ConstBytes, WaitOptions);

}  // namespace longarm::detail
