// A connection's data path once it has rings.

#include "fabric/tcp/connection.hpp"

namespace longarm::fabric::tcp {
namespace {

/// A send batch ends less than this past its limit, so it goes into the ring whole.
constexpr std::uint32_t longest_stretch = Rings::frame_payload + 8 * 1024;
/// A read costs no system call, so little is read beyond a header: the payload behind it can then go straight to its
/// place.
constexpr std::size_t ring_lookahead = 4096;

}  // namespace

void Connection::add_rings(Mapping memory) noexcept {
  if (state_ != State::running || rings_ || socket_.tls() != nullptr) return;
  poller_.stop_polling_directly();
  guarded([&] {
    rings_ = std::make_unique<Rings>(std::move(memory), active_);
    tend_rings();
  });
}

// The accepting end moves first, since it gets its rings last. Each end moves between frames.
void Connection::tend_rings() {
  if (!rings_->sending()) {
    if (!sender_.rest().empty() || (active_ && !rings_->end_of_socket())) return;
    rings_->start_sending(socket_bytes_sent_);
    sender_.use_ring(Rings::frame_payload);
  }
  if (!rings_->owes_doorbell()) return;
  // If the socket is full the peer has something to wake for, and if it has failed a read will say so.
  constexpr std::array doorbell{std::byte{0}};
  [[maybe_unused]] const ssize_t sent = socket_.send(doorbell);
}

std::size_t Connection::without_doorbells(std::size_t count) {
  const std::optional<std::uint64_t> end = rings_->end_of_socket();
  if (!end || *end > socket_bytes_received_ + count) return count;
  rings_->start_receiving();
  return *end - std::min(*end, socket_bytes_received_);
}

std::size_t Connection::receive_by_ring(bool socket_is_ready) {
  const ssize_t result = socket_is_ready ? socket_.receive(poller_.scratch()) : -EAGAIN;
  const bool ended = result <= 0 && result != -EAGAIN;
  const std::size_t limit = ended ? Rings::capacity : poller_.outgoing().limit;  // What it wrote before it left counts.
  std::size_t total = 0;
  while (total < limit) {
    const Bytes landing = receiver_.landing();
    const Bytes scratch = poller_.scratch().first(receiver_.in_bulk() ? bulk_lookahead : ring_lookahead);
    const std::size_t count = rings_->read(landing, scratch);
    if (count == 0) break;
    take_in(count, landing, scratch);
    total += count;
    if (count < landing.size() + scratch.size() || (sender_.early_input().awaits_owner() && !ended)) break;
  }
  stream_.keys.gpu().finish();
  if (ended) close_for_errno(result == 0 ? ECONNRESET : static_cast<int>(-result));
  return total;
}

std::size_t Connection::transmit_by_ring() {
  const std::uint32_t room = rings_->room();
  if (room <= longest_stretch) return 0;
  SendBatch& outgoing = poller_.outgoing();
  sender_.prepare(outgoing, std::min(outgoing.limit, room - longest_stretch));
  rings_->write(outgoing.parts());
  sender_.advance(outgoing, outgoing.size());
  note_traffic();
  return outgoing.size();
}

bool Connection::can_send_by_ring() noexcept {
  try {
    return rings_->sending() && rings_->room() > longest_stretch;
  } catch (const Termination&) {
    return true;  // Its turn will find the same, and close it.
  }
}

bool Connection::doze() noexcept {
  rings_->sleep(wants_to_send());
  return !has_ring_work();
}

}  // namespace longarm::fabric::tcp
