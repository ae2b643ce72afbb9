#include "fabric/tcp/mpa_frame.hpp"

#include <algorithm>

#include "fabric/tcp/frame.hpp"

namespace longarm::fabric::tcp {
namespace {

constexpr std::size_t flags_at = 16;
constexpr std::size_t data_length_at = 18;
constexpr std::size_t fixed_size = 20;
constexpr std::size_t depths_size = 4;

// In the word at `flags_at`.
constexpr unsigned markers_bit = 0x8000;
constexpr unsigned crc_bit = 0x4000;
constexpr unsigned rejected_bit = 0x2000;
constexpr unsigned enhanced_bit = 0x1000;
constexpr unsigned revision_bits = 0x00ff;

// In the word of the depths.
constexpr unsigned peer_to_peer_bit = 0x8000'0000;
constexpr unsigned ready_by_send_bit = 0x4000'0000;
constexpr unsigned ready_by_write_bit = 0x8000;
constexpr unsigned ready_by_read_bit = 0x4000;

std::string_view signature(MpaFrame::Kind kind) {
  return kind == MpaFrame::Kind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
}

unsigned bit_if(bool set, unsigned bit) { return set ? bit : 0; }

bool says_enhanced(unsigned flags) { return (flags & revision_bits) == 2 && (flags & enhanced_bit) != 0; }

}  // namespace

std::vector<std::byte> encode(const MpaFrame& mpa_frame) {
  const std::size_t data_at = fixed_size + (mpa_frame.enhanced ? depths_size : 0);
  std::vector<std::byte> frame(data_at + mpa_frame.data.size());
  std::memcpy(frame.data(), signature(mpa_frame.kind).data(), flags_at);
  const unsigned flags = bit_if(mpa_frame.markers, markers_bit) | bit_if(mpa_frame.crc, crc_bit) |
                         bit_if(mpa_frame.rejected, rejected_bit) | bit_if(mpa_frame.enhanced, enhanced_bit);
  store<std::uint16_t>(&frame[flags_at], static_cast<std::uint16_t>(flags | mpa_frame.revision));
  store<std::uint16_t>(&frame[data_length_at], static_cast<std::uint16_t>(frame.size() - fixed_size));
  if (mpa_frame.enhanced) {
    const unsigned ready =
        bit_if(mpa_frame.peer_to_peer, peer_to_peer_bit) | bit_if(mpa_frame.ready_by_send, ready_by_send_bit) |
        bit_if(mpa_frame.ready_by_write, ready_by_write_bit) | bit_if(mpa_frame.ready_by_read, ready_by_read_bit);
    store<std::uint32_t>(&frame[fixed_size], ready | mpa_frame.reads_served << 16U | mpa_frame.reads_issued);
  }
  std::ranges::copy(mpa_frame.data, frame.data() + data_at);
  return frame;
}

MpaFrame reply_to(const MpaFrame& request, std::uint32_t reads_served, std::uint32_t reads_issued, ConstBytes data) {
  MpaFrame reply{.kind = MpaFrame::Kind::reply,
                 .revision = request.revision,
                 .crc = request.crc,
                 .enhanced = request.enhanced,
                 .peer_to_peer = request.peer_to_peer,
                 .data = {data.begin(), data.end()}};
  if (request.reads_issued != MpaFrame::unstated) reply.reads_served = reads_served;
  if (request.reads_served != MpaFrame::unstated) reply.reads_issued = std::min(reads_issued, request.reads_served);
  if (request.peer_to_peer) {
    reply.ready_by_read = request.ready_by_read && !request.ready_by_write;
    reply.ready_by_send = request.ready_by_send && !request.ready_by_write && !request.ready_by_read;
    reply.ready_by_write = !reply.ready_by_read && !reply.ready_by_send;
  }
  return reply;
}

std::size_t MpaParser::wanted() const {
  const std::size_t data = bytes_.size() < fixed_size ? 0 : load<std::uint16_t>(&bytes_[data_length_at]);
  return fixed_size + data - bytes_.size();
}

MpaParser::State MpaParser::feed(ConstBytes bytes) {
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  if (!signature(expected_).starts_with(seen().text().substr(0, flags_at))) return State::invalid;
  if (bytes_.size() < fixed_size) return State::incomplete;

  const unsigned flags = load<std::uint16_t>(&bytes_[flags_at]);
  const unsigned revision = flags & revision_bits;
  const std::size_t data = load<std::uint16_t>(&bytes_[data_length_at]);
  if ((revision != 1 && revision != 2) || fixed_size + data > max_size) return State::invalid;
  // A refusal may leave the depths out even though it has the bit.
  if (says_enhanced(flags) && data < depths_size && (flags & rejected_bit) == 0) return State::invalid;
  return wanted() == 0 ? State::complete : State::incomplete;
}

MpaFrame MpaParser::mpa_frame() const {
  const unsigned flags = load<std::uint16_t>(&bytes_[flags_at]);
  MpaFrame mpa_frame{.kind = expected_,
                     .revision = static_cast<std::uint8_t>(flags & revision_bits),
                     .markers = (flags & markers_bit) != 0,
                     .crc = (flags & crc_bit) != 0,
                     .rejected = (flags & rejected_bit) != 0,
                     .enhanced = says_enhanced(flags) && bytes_.size() >= fixed_size + depths_size};
  if (mpa_frame.enhanced) {
    const auto word = load<std::uint32_t>(&bytes_[fixed_size]);
    mpa_frame.reads_served = word >> 16U & MpaFrame::unstated;
    mpa_frame.reads_issued = word & MpaFrame::unstated;
    mpa_frame.peer_to_peer = (word & peer_to_peer_bit) != 0;
    mpa_frame.ready_by_send = (word & ready_by_send_bit) != 0;
    mpa_frame.ready_by_write = (word & ready_by_write_bit) != 0;
    mpa_frame.ready_by_read = (word & ready_by_read_bit) != 0;
  }
  const auto data = seen().subspan(fixed_size + (mpa_frame.enhanced ? depths_size : 0));
  mpa_frame.data.assign(data.begin(), data.end());
  return mpa_frame;
}

}  // namespace longarm::fabric::tcp
