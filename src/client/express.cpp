#include "client/express.hpp"

namespace longarm::detail {

Operation<void> adopt_posted(const std::shared_ptr<Engine>& engine, const std::shared_ptr<OpenRegion>& region,
                             fabric::Opcode opcode, ConstExtent extent, WaitOptions options, std::uint64_t batch,
                             std::uint64_t resets) {
  return launch<void>(engine, [&]() -> Task& {
    Peer& peer = *region->peer;
    auto& transfer = engine->make<Transfer>(*engine, region, opcode, options.timeout);
    transfer.cover(std::array{extent});
    transfer.last_batch = batch;
    if (peer.resets() != resets) {
      transfer.fail(peer.last_loss());
    } else if (peer.channel().batches_done() >= batch) {
      transfer.end();
    } else {
      peer.transfers().add_posted(transfer);
      peer.started(transfer);
    }
    return transfer;
  });
}

}  // namespace longarm::detail
