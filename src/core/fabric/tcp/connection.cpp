#include "fabric/tcp/connection.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::uint8_t max_nudges = 16;
constexpr std::chrono::milliseconds first_nudge(2);
constexpr std::chrono::milliseconds check_interval(1000);

/// Checks fall on quarter seconds, so that those of many connections share a wake-up.
TimePoint next_check(TimePoint now) {
  return std::chrono::floor<std::chrono::duration<std::int64_t, std::ratio<1, 4>>>(now + check_interval);
}

/// A card wants each frame to fit a TCP segment.
std::uint32_t payload_within(std::uint32_t segment) {
  constexpr std::uint32_t overhead = untagged_header_size + crc_size;
  return std::min(std::max(segment, 128U) / 4 * 4 - overhead, max_frame_payload);
}

}  // namespace

void Connection::start(std::uint32_t read_depth, bool peer_autonomous) {
  if (state_ != State::established) return;
  state_ = State::running;
  guarded([&] {
    sender_.set_limits(std::max(1U, std::min(read_depth, peer_read_depth_)),
                       peer_autonomous ? payload_within(socket_.segment_size()) : max_frame_payload);
    if (socket_.tls() != nullptr) sender_.copy_files();
    if (!peer_autonomous) sender_.use_extensions();
    // The passive side may send nothing until it has had a frame.
    if (active_) sender_.enqueue_empty_write();
    // Soft-iWARP overlooks bytes that come just after its Reply, until more come.
    if (active_ && peer_autonomous) nudges_ = max_nudges;
    if (nudges_ != 0 || ready_by_ != never) poller_.schedule(timer_, Clock::now() + first_nudge);
    transmit();
  });
  poller_.wake_if_needed();
}

void Connection::post(std::span<const WorkRequest> batch, bool confirm_writes) noexcept {
  if (state_ == State::closed) return;
  guarded([&] {
    const bool behind_others = sender_.has_output();  // They found no room, and go on at the next turn.
    if (rings_ && !poller_.is_armed()) rouse();       // So that the answer needs no doorbell.
    sender_.enqueue(batch, confirm_writes);
    if (state_ == State::running && !behind_others) transmit();
    sender_.keep_copies();
  });
  poller_.wake_if_needed();
}

void Connection::post_receive(const Receive& receive) noexcept {
  try {
    receiver_.post(receive);
  } catch (...) {
    close_for_exception();
    poller_.wake_if_needed();
  }
}

std::size_t Connection::take_turn(std::uint32_t events) noexcept {
  std::size_t moved = 0;
  guarded([&] {
    if (state_ == State::dialing) return follow(dialer_->advance(socket_, close_reason_));
    if (state_ == State::running && (events & ~EPOLLOUT) != 0 && !(rings_ && rings_->receiving())) moved += receive();
    if (state_ == State::running && rings_) {
      rouse();
      if (rings_->receiving()) moved += receive_by_ring((events & ~EPOLLOUT) != 0);
    }
    if (state_ == State::running) moved += transmit();
  });
  return moved;
}

void Connection::set_polled_directly(bool directly) noexcept {
  guarded([&] { polled_directly_ = directly; });
}

void Connection::note_receive_error(ssize_t result) {
  if (result != -EAGAIN) close_for_errno(result == 0 ? ECONNRESET : static_cast<int>(-result));
}

std::size_t Connection::receive_encrypted(Tls& tls) {
  std::size_t total = 0;
  ssize_t result = Tls::fill_size;
  while (result == Tls::fill_size && total < poller_.outgoing().limit) {
    result = tls.fill();
    heard_ = heard_ || result > 0;
    for (bool has_more = result > 0; has_more;) {
      const Bytes landing = receiver_.landing();
      const Bytes scratch = receiver_.in_bulk() ? Bytes(poller_.scratch().first(bulk_lookahead)) : poller_.scratch();
      const ssize_t count = tls.decrypt(landing, scratch);
      if (count < 0) result = count;
      if (count <= 0) break;
      take_in(count, landing, scratch);
      total += count;
      has_more = count == std::ssize(landing) + std::ssize(scratch);
    }
    if (sender_.early_input().awaits_owner()) break;
  }
  stream_.keys.gpu().finish();
  if (result <= 0) note_receive_error(result);
  return total;
}

std::size_t Connection::receive() {
  if (Tls* const tls = socket_.tls()) return receive_encrypted(*tls);
  std::size_t total = 0;
  while (total < poller_.outgoing().limit) {
    const Bytes scratch = receiver_.in_bulk() ? Bytes(poller_.scratch().first(bulk_lookahead)) : poller_.scratch();
    // With rings, the socket's stream may end after any frame.
    const auto further_frames =
        rings_ ? 0 : static_cast<std::uint32_t>((poller_.outgoing().limit - total - 1) / max_frame_payload);
    Receiver::Scatter scatter = receiver_.scatter(scratch, further_frames);
    const ssize_t result = socket_.receive(std::span(scatter.parts).first(scatter.count));
    if (result <= 0) {
      note_receive_error(result);
      break;
    }
    const std::size_t count = rings_ ? without_doorbells(result) : result;
    socket_bytes_received_ += count;
    note_input();
    receiver_.take(scatter, count);
    total += count;
    if (count < scatter.bytes || (rings_ && rings_->receiving())) break;  // It has no more.
    if (sender_.early_input().awaits_owner()) break;
  }
  stream_.keys.gpu().finish();  // Before anything can tell the peer, or the program, that its writes have landed.
  return total;
}

void Connection::take_in(std::size_t count, Bytes landing, Bytes scratch) {
  note_input();
  const std::size_t placed = std::min(count, landing.size());
  receiver_.placed(placed);
  receiver_.feed(scratch.first(count - placed));
}

std::size_t Connection::transmit() {
  if (!wants_to_send()) return 0;
  if (uses_rings()) return transmit_by_ring();
  SendBatch& outgoing = poller_.outgoing();
  ssize_t result = socket_.unsent() == 0 ? 0 : socket_.tls()->flush();
  if (result == 0) {
    sender_.prepare(outgoing, outgoing.limit);
    if (outgoing.size() != 0) result = socket_.send(outgoing.parts(), outgoing.is_cut_short());
  }
  if (result >= 0) {
    socket_bytes_sent_ += result;
    sender_.advance(outgoing, static_cast<std::size_t>(result));
    note_traffic();
    return static_cast<std::size_t>(result);
  }
  if (result == -EFAULT && outgoing.refers_to_file()) terminate_for(Fault::source_key);
  if (result == -EPIPE || result == -ECONNRESET) {
    peer_gone_ = true;
  } else if (result != -EAGAIN) {
    close_for_errno(static_cast<int>(-result));
  }
  return 0;
}

void Connection::note_traffic() {
  if (!timer_.is_set()) poller_.schedule(timer_, next_check(Clock::now()));
}

void Connection::on_timer(TimePoint now) noexcept {
  guarded([&] {
    if (receiver_.has_seen_frame()) {
      nudges_ = 0;
      ready_by_ = never;
    }
    if (now >= ready_by_) return close(CloseReason::Cause::broken, "the peer never finished the iWARP handshake");
    check_on_peer(now);
    if (state_ != State::running || nudges_ == 0) return;
    --nudges_;
    poller_.schedule(timer_, now + std::min(first_nudge * (1 << (max_nudges - nudges_)), check_interval));
    sender_.enqueue_empty_write();
    transmit();
  });
}

/// Keepalive stops while bytes are on their way, and retransmission takes a quarter of an hour to give up.
/// So a connection is checked from its first traffic until all is delivered. Then it frees what it no longer needs.
void Connection::check_on_peer(TimePoint now) {
  const Delivery delivery = std::exchange(heard_, false) ? Delivery::under_way : socket_.delivery();
  // One check may fall between a probe and its answer.
  if (delivery == Delivery::unanswered && suspected_) return close_for_errno(ETIMEDOUT);
  suspected_ = delivery == Delivery::unanswered;
  if (delivery != Delivery::complete || ready_by_ != never) return poller_.schedule(timer_, next_check(now));
  sender_.trim();
  receiver_.trim();
  if (rings_) rings_->trim();
}

}  // namespace longarm::fabric::tcp
