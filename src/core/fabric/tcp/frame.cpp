#include "fabric/tcp/frame.hpp"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>

namespace longarm::fabric::tcp {
namespace {

/// The CRC is the one little-endian field.
std::uint32_t wire_crc(ConstBytes frame) {
  // ISA-L only reads the buffer, and leaves the final inversion to its caller.
  auto* bytes = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(frame.data()));
  return htole32(~crc32_iscsi(bytes, static_cast<int>(frame.size() - crc_size), ~0U));
}

}  // namespace

void put_crc(Bytes frame) {
  const std::uint32_t crc = wire_crc(frame);
  std::memcpy(frame.last(crc_size).data(), &crc, crc_size);
}

bool crc_matches(ConstBytes frame) {
  const std::uint32_t crc = wire_crc(frame);
  return std::memcmp(frame.last(crc_size).data(), &crc, crc_size) == 0;
}

std::string describe(Fault fault) {
  switch (fault) {
    case Fault::local:
      return "a local failure";
    case Fault::source_key:
    case Fault::sink_key:
      return "an invalid key";
    case Fault::source_bounds:
    case Fault::source_wraps:
    case Fault::sink_bounds:
    case Fault::sink_wraps:
      return "a range outside its key's memory";
    case Fault::access:
      return "an access that its key doesn't allow";
    case Fault::source_of_another_stream:
    case Fault::sink_of_another_stream:
      return "another connection's key";
    case Fault::cannot_invalidate:
      return "a key that can't be invalidated";
    case Fault::bad_rdmap_version:
    case Fault::tagged_version:
    case Fault::untagged_version:
      return "an unknown iWARP version";
    case Fault::opcode:
      return "an unexpected opcode";
    case Fault::too_many_reads:
    case Fault::read_depth:
      return "more READs than the read depth";
    case Fault::malformed:
    case Fault::queue:
      return "a malformed frame";
    case Fault::no_receive:
      return "a message with no receive posted for it";
    case Fault::sequence:
    case Fault::offset:
      return "a message out of sequence";
    case Fault::too_long:
      return "a message too long for its receive";
    case Fault::crc:
      return "a bad CRC";
  }
  return fmt::format("iWARP error {:#06x}", static_cast<unsigned>(fault));
}

void terminate_for(Fault fault, ConstBytes header) {
  throw Termination{.fault = fault, .by_peer = false, .header = {header.begin(), header.end()}};
}

std::vector<std::byte> encode_terminate(const Termination& termination, bool crc) {
  constexpr std::uint32_t has_length_and_header = 0xc0;
  constexpr std::uint32_t has_read_request = 0x20;
  const auto echoed = static_cast<std::uint32_t>(termination.header.size());
  const std::uint32_t flags =
      (echoed != 0 ? has_length_and_header : 0) | (echoed == read_request_size ? has_read_request : 0);

  const std::uint32_t length = terminate_header_size + echoed;
  std::vector<std::byte> frame(length + trailer_size(length));
  put_untagged_header(frame.data(), Message::terminate, length - untagged_header_size, true, terminate_queue, 1, 0);
  store<std::uint32_t>(&frame[untagged_header_size],
                       static_cast<std::uint32_t>(termination.fault) << 16U | flags << 8U);
  std::ranges::copy(termination.header, frame.begin() + terminate_header_size);
  if (crc) put_crc(frame);
  return frame;
}

Fault decode_terminate(Header header) {
  const auto word = load<std::uint32_t>(header.bytes() + untagged_header_size);
  const std::uint32_t cause = word >> 16U;
  const std::uint32_t flags = word >> 8U & 0xffU;
  const bool reversed = flags == 0x03 || flags == 0x07;
  return static_cast<Fault>(reversed ? (cause & 0x0f00U) << 4U | (cause & 0xf000U) >> 4U | (cause & 0xffU) : cause);
}

}  // namespace longarm::fabric::tcp
