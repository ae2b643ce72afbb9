#include "replica/copy_stream.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace longarm::replica {
namespace {

/// Pinning a copy a span at a time keeps it from counting twice against the locked-memory limit.
constexpr std::size_t pinned_span = 16_MiB;
constexpr std::size_t most_parts_in_piece = 64;

std::uint64_t end_of(const CopyPart& part) { return part.start + part.source.size; }

}  // namespace

CopyStream::CopyStream(ReplicaReader& replicas, CopyChain* chain, const std::vector<CopyPart>& parts, std::size_t first,
                       std::size_t end, Events events)
    : replicas_(replicas),
      chain_(chain),
      parts_(parts),
      end_part_(end),
      end_position_(end_of(parts[end - 1])),
      events_(std::move(events)),
      requested_{first, parts[first].start},
      arrived_(requested_) {}

void CopyStream::run() {
  if (!hash_up_to(arrived_.position)) return;  // Empty parts at the start are whole already.
  while (arrived_.part < end_part_) {
    if (chain_ != nullptr) follow_chain();
    if (!switching_) start_pieces();
    if (pieces_.empty() || !pieces_.front().read.done()) {
      replicas_.client().wait(50ms);
    } else {
      replicas_.client().poll();
    }
    if (!pieces_.empty() && pieces_.front().read.done() && !take_piece()) return;
    events_.on_progress(arrived_.position);
  }
}

void CopyStream::follow_chain() {
  if (from_) from_->learn_offer();
  if (from_ && from_->failed()) drop_pieces();
  std::shared_ptr<RelayLink> chosen = chain_->choose(arrived_.position);
  switching_ = chosen != from_;
  if (!switching_ || !pieces_.empty()) return;
  switching_ = false;
  from_ = std::move(chosen);
  chain_->switched(arrived_.position);
  if (from_) from_->learn_offer();
}

void CopyStream::start_pieces() {
  const std::uint64_t available = from_ ? std::min(from_->offered(), end_position_) : end_position_;
  const std::size_t window = from_ ? from_->wanted_in_flight() : replicas_.wanted_in_flight();
  while (requested_.position < available && pieces_.size() * piece_size < window) {
    start_piece(std::min(available, requested_.position + piece_size));
  }
}

void CopyStream::start_piece(std::uint64_t limit) {
  const std::uint64_t start = requested_.position;
  std::vector<ReplicaExtent> extents;
  std::vector<Buffer> pinned;
  while (requested_.position < limit && extents.size() < most_parts_in_piece) {
    while (requested_.position == end_of(parts_[requested_.part])) ++requested_.part;
    const CopyPart& part = parts_[requested_.part];
    const std::uint64_t offset = requested_.position - part.start;
    const std::uint64_t size =
        std::min({limit - requested_.position, part.source.size - offset, pinned_span - offset % pinned_span});
    pin(part, offset / pinned_span, pinned);
    extents.push_back({part.index, offset, part.memory.bytes().subspan(offset, size)});
    requested_.position += size;
  }
  pieces_.push_back({requested_.position - start, std::move(pinned),
                     from_ ? from_->read(std::move(extents)) : replicas_.read(std::move(extents), {})});
}

// Memory that is small, or can't be pinned, is filled through the client's own buffers.
void CopyStream::pin(const CopyPart& part, std::size_t span, std::vector<Buffer>& pinned) {
  const Bytes rest = part.memory.bytes().subspan(span * pinned_span);
  if (rest.size() <= piece_size) return;
  if (rest.data() != pinned_span_.data()) {
    pinned_span_ = rest.first(std::min(rest.size(), pinned_span));
    pin_ = {};
    try {
      pin_ = replicas_.client().pin(pinned_span_);
    } catch (const Error& error) {
      log(LogLevel::debug, "copying into memory that isn't pinned: {}", error.what());
    }
  }
  pinned.push_back(pin_);
}

bool CopyStream::take_piece() {
  PieceInFlight piece = std::move(pieces_.front());
  pieces_.pop_front();
  try {
    piece.read.wait();
  } catch (const Error& error) {
    if (!from_) throw;
    from_->note_failure(error);
    drop_pieces();
    return true;
  }
  return hash_up_to(arrived_.position + piece.size);
}

bool CopyStream::hash_up_to(std::uint64_t position) {
  for (; arrived_.part < end_part_; ++arrived_.part) {
    const CopyPart& part = parts_[arrived_.part];
    const std::uint64_t size = std::min(position, end_of(part)) - arrived_.position;
    digest_.add(part.memory.bytes().subspan(arrived_.position - part.start, size));
    arrived_.position += size;
    if (arrived_.position < end_of(part)) break;
    if (!events_.on_part(part, std::exchange(digest_, Digest()).text())) return false;
  }
  return true;
}

void CopyStream::drop_pieces() {
  for (PieceInFlight& piece : pieces_) piece.read.cancel();  // All before any is waited for.
  pieces_.clear();
  requested_ = arrived_;
}

}  // namespace longarm::replica
