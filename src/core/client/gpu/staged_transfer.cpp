#include "client/gpu/staged_transfer.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "client/rails/striper.hpp"
#include "client/transfer/transfer_kinds.hpp"

namespace longarm::detail {
namespace {

constexpr std::size_t most_slots = 8;
/// A copy gives no event to wait for.
constexpr auto time_between_looks = 20us;

}  // namespace

StagedTransfer::StagedTransfer(const std::shared_ptr<OpenRegion>& region, fabric::Opcode opcode,
                               const WaitOptions& options)
    : GpuTransfer(region, opcode, options) {
  place_in_line_.wake = [this] { advance_soon(); };
}

void StagedTransfer::advance() {
  if (error) return end_unless_on_wire();
  if (!std::exchange(begun_, true)) send_what_needs_no_piece();
  slots_.remove_if([this](Slot& slot) { return advance(slot); });
  fill_slots();

  if (std::ranges::any_of(slots_, [](const Slot& slot) { return slot.on_wire == nullptr; })) {
    return advance_by(Clock::now() + time_between_looks);
  }
  if (!slots_.empty()) return;
  if (on_gpu_.bytes_left() > 0) return wait_in_line();
  for (memory::Gpu* gpu : written_by_card_) gpu->flush_card_writes();
  end();
}

// As for any transfer, the timeout starts again whenever the connection makes progress.
void StagedTransfer::wait_in_line() {
  const TimePoint now = Clock::now();
  const std::uint64_t progress = peer().domain() != nullptr ? peer().channel().progress() : 0;
  if (std::exchange(progress_seen_, progress) != progress && progress != 0) last_progress_ = now;
  if (now < deadline_after(last_progress_, timeout()))
    return advance_by(deadline_after(now, std::max(timeout() / 16, 1ms)));
  longarm::fail(Errc::timed_out, "timed out after {} {} region {} at {}: nothing moved", format_duration(timeout()),
                reading() ? "reading" : "writing", quote(region_->info.name), peer().name());
}

void StagedTransfer::send_what_needs_no_piece() {
  if (on_host_.bytes_left() > 0) send<BatchTransfer>(slots_.emplace_back(), on_host_.list());
  if (on_gpu_.bytes_left() == 0) return;
  if (const std::optional<StridedRuns>& runs = on_gpu_.runs()) {
    if (!card_reaches(runs->packed())) return;
    send<StridedTransfer>(slots_.emplace_back(), *runs);
  } else {
    if (!std::ranges::all_of(on_gpu_.list(), [&](const Extent& extent) { return card_reaches(extent.bytes); })) return;
    send<BatchTransfer>(slots_.emplace_back(), on_gpu_.list());
  }
  on_gpu_.skip_all();
}

bool StagedTransfer::card_reaches(ConstBytes bytes) {
  memory::Domain* const domain = peer().domain();
  if (domain == nullptr || !domain->capabilities().needs_registration) return false;
  memory::Gpu& gpu = memory::Gpu::of(bytes.data());
  if (reading() && !gpu.can_flush_card_writes()) return false;
  PinLease* const lease = peer().memory().pins.hold(bytes);
  if (lease == nullptr) return false;
  const bool reaches = lease->pin().gpu_obstacle(*domain).empty();
  lease->release();
  if (reaches && reading()) written_by_card_.insert(&gpu);
  return reaches;
}

void StagedTransfer::fill_slots() {
  while (slots_.size() < most_slots && on_gpu_.bytes_left() > 0) {
    memory::Gpu& gpu = memory::Gpu::of(on_gpu_.front().bytes.data());
    memory::PinnedPiece piece = peer().gpu_pieces().take(gpu, on_gpu_.bytes_left(), place_in_line_);
    if (!piece) return;
    Slot& slot = slots_.emplace_back();
    slot.piece = std::move(piece);
    on_gpu_.take(slot.piece.bytes().size(), slot.parts);
    reading() ? send_piece(slot) : start_copies(slot);
  }
}

bool StagedTransfer::advance(Slot& slot) {
  if (slot.on_wire != nullptr) {
    if (!slot.on_wire->ended()) return false;
    if (slot.on_wire->error) throw Error(*slot.on_wire->error);
    scheduler().destroy(*std::exchange(slot.on_wire, nullptr));
    if (reading() && slot.piece) start_copies(slot);
  }
  if (slot.copies) {
    if (!slot.copies->done()) return false;
    slot.copies.reset();
    if (!reading()) {
      send_piece(slot);
      return false;
    }
  }
  empty(slot);
  return true;
}

void StagedTransfer::start_copies(Slot& slot) {
  memory::CopyQueue& copies = slot.copies.emplace();
  std::byte* staged = slot.piece.bytes().data();
  for (const auto& [offset, bytes] : slot.parts) {
    reading() ? copies.add(bytes.data(), staged, bytes.size()) : copies.add(staged, bytes.data(), bytes.size());
    staged += bytes.size();
  }
  copies.flush();
}

void StagedTransfer::send_piece(Slot& slot) {
  std::vector<Extent> staged = slot.parts;
  std::size_t used = 0;
  for (Extent& part : staged) {
    part.bytes = slot.piece.bytes().subspan(used, part.bytes.size());
    used += part.bytes.size();
  }
  send<BatchTransfer>(slot, staged);
}

template <class Kind, class Extents>
void StagedTransfer::send(Slot& slot, const Extents& extents) {
  region_->check_usable();
  const WaitOptions options{timeout()};
  Striper* const striper = striper_for(peer(), extents);
  slot.on_wire = striper != nullptr ? &striper->start(region_, opcode_, extents, options)
                                    : &scheduler().make<Kind>(region_, opcode_, extents, options).enqueue();
  slot.on_wire->observer = this;
  if (slot.on_wire->ended()) advance_soon();
}

void StagedTransfer::empty(Slot& slot) {
  if (slot.on_wire != nullptr) scheduler().destroy(*std::exchange(slot.on_wire, nullptr));
  slot.copies.reset();  // This waits, but the library's streams never wait for the program's.
  peer().gpu_pieces().give_back(std::move(slot.piece));
}

void StagedTransfer::stop(const Error& why, Duration grace) {
  if (!error) error = why;
  peer().gpu_pieces().leave(place_in_line_);
  for (const Slot& slot : slots_) {
    if (slot.on_wire != nullptr) slot.on_wire->give_up(*error, grace);
  }
  end_unless_on_wire();
}

void StagedTransfer::end_unless_on_wire() {
  if (std::ranges::all_of(slots_, [](const Slot& slot) { return slot.on_wire == nullptr || slot.on_wire->ended(); }))
    end();
}

void StagedTransfer::on_end() {
  for (Slot& slot : slots_) empty(slot);
  slots_.clear();
  FencedTask::on_end();
}

}  // namespace longarm::detail
