#pragma once
// MPA's handshake (RFC 5044 and 6581): the active side sends a Request, and the passive side a Reply.

#include <cstdint>
#include <longarm/bytes.hpp>
#include <vector>

namespace longarm::fabric::tcp {

/// The most READs that a connection issues, or serves, at once.
inline constexpr std::uint32_t max_read_depth = 128;

/// A Request or a Reply.
struct Greeting {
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

std::vector<std::byte> encode(const Greeting& greeting);

/// The Reply that accepts `request`, in its form, from an end with these depths.
Greeting reply_to(const Greeting& request, std::uint32_t reads_served, std::uint32_t reads_issued, ConstBytes data);

/// Gathers one greeting from a stream.
class GreetingParser {
 public:
  static constexpr std::size_t max_size = 20 + 512;
  enum class State : std::uint8_t { incomplete, complete, invalid };

  explicit GreetingParser(Greeting::Kind expected) : expected_(expected) {}

  /// How much may be read without taking bytes that follow the greeting.
  [[nodiscard]] std::size_t wanted() const;
  /// Takes at most `wanted` bytes. Another protocol is recognised at its first wrong byte.
  State feed(ConstBytes bytes);
  [[nodiscard]] ConstBytes seen() const { return bytes_; }
  /// Valid once complete.
  [[nodiscard]] Greeting greeting() const;

 private:
  Greeting::Kind expected_;
  std::vector<std::byte> bytes_;
};

}  // namespace longarm::fabric::tcp
