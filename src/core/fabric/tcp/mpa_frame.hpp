#pragma once
// MPA's handshake (RFC 5044 and 6581): the active side sends a WorkRequest, and the passive side a Reply.

#include <cstdint>
#include <longarm/bytes.hpp>
#include <vector>

namespace longarm::fabric::tcp {

/// The most READs that a connection issues, or serves, at once.
inline constexpr std::uint32_t max_read_depth = 128;

/// A WorkRequest or a Reply.
struct MpaFrame {
  enum class Kind : std::uint8_t { request, reply };
  /// A depth that is left to the application.
  static constexpr std::uint32_t unstated = 0x3fff;

  Kind kind = Kind::request;
  std::uint8_t revision = 2;
  bool markers = false;
  bool crc = false;
  bool rejected = false;
  bool enhanced = true;  ///< Revision 2 only: the depths and the peer-to-peer fields are present.
  std::uint32_t reads_served = unstated;
  std::uint32_t reads_issued = unstated;
  /// The active side's first frame is an empty message that says "ready to receive", of one of the kinds below.
  bool peer_to_peer = false;
  bool ready_by_send = false;
  bool ready_by_write = false;
  bool ready_by_read = false;
  std::vector<std::byte> data{};
};

std::vector<std::byte> encode(const MpaFrame& mpa_frame);

/// The Reply that accepts `request`, in its form, from an end with these depths.
MpaFrame reply_to(const MpaFrame& request, std::uint32_t reads_served, std::uint32_t reads_issued, ConstBytes data);

/// Gathers one MPA frame from a stream.
class MpaParser {
 public:
  static constexpr std::size_t max_size = 20 + 512;
  enum class State : std::uint8_t { incomplete, complete, invalid };

  explicit MpaParser(MpaFrame::Kind expected) : expected_(expected) {}

  /// How much may be read without taking bytes that follow the MPA frame.
  [[nodiscard]] std::size_t wanted() const;
  /// Takes at most `wanted` bytes. Another protocol is recognised at its first wrong byte.
  State feed(ConstBytes bytes);
  [[nodiscard]] ConstBytes seen() const { return bytes_; }
  /// Valid once complete.
  [[nodiscard]] MpaFrame mpa_frame() const;

 private:
  MpaFrame::Kind expected_;
  std::vector<std::byte> bytes_;
};

}  // namespace longarm::fabric::tcp
