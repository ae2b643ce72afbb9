#pragma once
// The frames of a running connection: MPA (RFC 5044) around DDP (RFC 5041) and RDMAP (RFC 5040).
// A frame is a header, a payload, and a trailer of padding and CRC. Our "header" includes MPA's length field.

#include <endian.h>

#include <cstdint>
#include <cstring>
#include <longarm/bytes.hpp>
#include <string>
#include <vector>

namespace longarm::fabric::tcp {

enum class Message : std::uint8_t {
  write = 0,
  read_request = 1,
  read_response = 2,
  send = 3,
  send_invalidate = 4,
  send_solicited = 5,
  send_solicited_invalidate = 6,
  terminate = 7,
  // Longarm's own, which it never sends to a device.
  offer = 8,  ///< Laid out as a read request: the one that the next early response answers.
  early_response = 9,
};

inline constexpr std::uint32_t length_field_size = 2;
inline constexpr std::uint32_t control_size = 4;  ///< The length and the two bytes that tell a header's form.
inline constexpr std::uint32_t tagged_header_size = 16;
inline constexpr std::uint32_t untagged_header_size = 20;
inline constexpr std::uint32_t read_request_size = 48;      ///< Its body counts as header.
inline constexpr std::uint32_t terminate_header_size = 24;  ///< With the word that gives the cause.
inline constexpr std::uint32_t crc_size = 4;
/// The most that we send in a frame: whole cache lines, within MPA's limit of 64,768 bytes with the header.
inline constexpr std::uint32_t max_frame_payload = 64'704;

inline constexpr std::uint8_t tagged_flag = 0x80;
inline constexpr std::uint8_t last_flag = 0x40;
/// Two of DDP's reserved bits count the frames of the same size that follow in the message. A device is sent 0.
inline constexpr std::uint32_t longest_run = 3;
inline constexpr unsigned run_shift = 2;
inline constexpr std::uint8_t ddp_version = 0x01;
inline constexpr std::uint8_t rdmap_version = 0x40;

inline constexpr std::uint32_t send_queue = 0;
inline constexpr std::uint32_t read_queue = 1;
inline constexpr std::uint32_t terminate_queue = 2;

/// Names no memory. Empty messages carry it, since cards may refuse 0, and so do the sinks of our READs:
/// a response can only belong to the oldest READ, so it needs no key and reveals no address.
inline constexpr std::uint32_t placeholder_key = 1;

template <class T>
T big_endian(T value) {
  if constexpr (sizeof(T) == 2) return htobe16(value);
  if constexpr (sizeof(T) == 4) return htobe32(value);
  if constexpr (sizeof(T) == 8) return htobe64(value);
}

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return big_endian(value);
}

template <class T>
void store(std::byte* to, std::type_identity_t<T> value) {
  value = big_endian(value);
  std::memcpy(to, &value, sizeof value);
}

/// Padding and CRC, after so many bytes of header and payload.
constexpr std::uint32_t trailer_size(std::uint32_t before) { return (-before & 3U) + crc_size; }

struct ReadRequest {
  std::uint64_t sink_address = 0;
  std::uint64_t source_address = 0;
  std::uint32_t sink_key = 0;
  std::uint32_t source_key = 0;
  std::uint32_t length = 0;
};

/// A received header. The first `control_size` bytes say which of the other fields exist.
class Header {
 public:
  explicit Header(const std::byte* bytes) : bytes_(bytes) {}
  [[nodiscard]] const std::byte* bytes() const { return bytes_; }

  /// Of header and payload.
  [[nodiscard]] std::uint32_t length() const { return length_field_size + load<std::uint16_t>(bytes_); }
  [[nodiscard]] std::uint32_t frame_size() const { return length() + trailer_size(length()); }
  /// Flags, versions and opcode.
  [[nodiscard]] std::uint32_t form() const { return load<std::uint16_t>(bytes_ + length_field_size); }
  [[nodiscard]] bool tagged() const { return (at(2) & tagged_flag) != 0; }
  [[nodiscard]] bool last() const { return (at(2) & last_flag) != 0; }
  [[nodiscard]] std::uint8_t run() const { return (at(2) >> run_shift) & longest_run; }
  [[nodiscard]] bool knows_ddp_version() const { return (at(2) & 0x03U) == ddp_version; }
  [[nodiscard]] bool knows_rdmap_version() const { return (at(3) & 0xc0U) == rdmap_version; }
  [[nodiscard]] Message message() const { return static_cast<Message>(at(3) & 0x0fU); }

  /// Where a tagged payload goes, or what a Send invalidates.
  [[nodiscard]] std::uint32_t key() const { return load<std::uint32_t>(bytes_ + 4); }
  [[nodiscard]] std::uint64_t address() const { return load<std::uint64_t>(bytes_ + 8); }

  [[nodiscard]] std::uint32_t queue() const { return load<std::uint32_t>(bytes_ + 8); }
  [[nodiscard]] std::uint32_t sequence() const { return load<std::uint32_t>(bytes_ + 12); }
  [[nodiscard]] std::uint32_t offset() const { return load<std::uint32_t>(bytes_ + 16); }

  [[nodiscard]] ReadRequest read_request() const {
    return {.sink_address = load<std::uint64_t>(bytes_ + 24),
            .source_address = load<std::uint64_t>(bytes_ + 40),
            .sink_key = load<std::uint32_t>(bytes_ + 20),
            .source_key = load<std::uint32_t>(bytes_ + 36),
            .length = load<std::uint32_t>(bytes_ + 32)};
  }

 private:
  [[nodiscard]] std::uint8_t at(std::size_t index) const { return std::to_integer<std::uint8_t>(bytes_[index]); }

  const std::byte* bytes_;
};

constexpr std::uint32_t form_of(std::uint32_t flags, Message message) {
  return (flags | ddp_version) << 8U | rdmap_version | static_cast<std::uint32_t>(message);
}

inline void put_control(std::byte* to, std::uint32_t length, std::uint32_t flags, Message message) {
  store<std::uint32_t>(to, (length - length_field_size) << 16U | form_of(flags, message));
}

inline void put_tagged_header(std::byte* to, Message message, std::uint32_t payload, bool last, std::uint32_t key,
                              std::uint64_t address) {
  put_control(to, tagged_header_size + payload, tagged_flag | (last ? last_flag : 0), message);
  store<std::uint32_t>(to + 4, key);
  store<std::uint64_t>(to + 8, address);
}

inline void put_run(std::byte* header, std::uint32_t frames) {
  header[2] |= static_cast<std::byte>(frames << run_shift);
}

inline void put_untagged_header(std::byte* to, Message message, std::uint32_t payload, bool last, std::uint32_t queue,
                                std::uint32_t sequence, std::uint32_t offset) {
  put_control(to, untagged_header_size + payload, last ? last_flag : 0, message);
  store<std::uint32_t>(to + 4, 0);
  store<std::uint32_t>(to + 8, queue);
  store<std::uint32_t>(to + 12, sequence);
  store<std::uint32_t>(to + 16, offset);
}

inline void put_read_request(std::byte* to, std::uint32_t sequence, const ReadRequest& request,
                             Message message = Message::read_request) {
  put_untagged_header(to, message, read_request_size - untagged_header_size, true, read_queue, sequence, 0);
  store<std::uint32_t>(to + 20, request.sink_key);
  store<std::uint64_t>(to + 24, request.sink_address);
  store<std::uint32_t>(to + 32, request.length);
  store<std::uint32_t>(to + 36, request.source_key);
  store<std::uint64_t>(to + 40, request.source_address);
}

/// Fills in, and checks, the CRC that ends a whole frame.
void put_crc(Bytes frame);
bool crc_matches(ConstBytes frame);

/// The first two bytes of a Terminate: layer, type and code.
enum class Fault : std::uint16_t {
  local = 0x0000,
  source_key = 0x0100,
  source_bounds = 0x0101,
  access = 0x0102,
  source_of_another_stream = 0x0103,
  source_wraps = 0x0104,
  cannot_invalidate = 0x0109,
  bad_rdmap_version = 0x0205,
  opcode = 0x0206,
  too_many_reads = 0x0207,
  malformed = 0x02ff,
  sink_key = 0x1100,
  sink_bounds = 0x1101,
  sink_of_another_stream = 0x1102,
  sink_wraps = 0x1103,
  tagged_version = 0x1104,
  queue = 0x1201,
  no_receive = 0x1202,
  sequence = 0x1203,
  offset = 0x1204,
  too_long = 0x1205,
  untagged_version = 0x1206,
  crc = 0x2002,
  read_depth = 0x2006,
};

/// A phrase such as "an invalid key".
std::string describe(Fault fault);

/// Thrown inside the data path to end a connection.
struct Termination {
  Fault fault = Fault::local;
  bool by_peer = false;           ///< The peer sent a Terminate, which gets no answer.
  std::vector<std::byte> header;  ///< The header at fault, if it is known.
};

[[noreturn, gnu::cold]] void terminate_for(Fault fault, ConstBytes header = {});

/// A whole Terminate frame.
std::vector<std::byte> encode_terminate(const Termination& termination, bool crc);
/// The cause in a Terminate's header, which Soft-iWARP writes with its bit fields reversed.
Fault decode_terminate(Header header);

}  // namespace longarm::fabric::tcp
