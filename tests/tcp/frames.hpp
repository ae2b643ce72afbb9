#pragma once
// Whole frames, as a peer would send them.

#include "fabric/tcp/frame.hpp"

namespace longarm::fabric::tcp::test {

using Memory = std::vector<std::byte>;

inline Memory operator+(Memory first, const Memory& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Leaves the header to the caller.
inline Memory frame_around(std::uint32_t header_size, ConstBytes payload) {
  const auto length = static_cast<std::uint32_t>(header_size + payload.size());
  Memory frame(length + trailer_size(length));
  std::copy(payload.begin(), payload.end(), frame.data() + header_size);
  return frame;
}

inline Memory with_crc(Memory frame) {
  put_crc(frame);
  return frame;
}

inline Memory with_run(Memory frame, std::uint32_t frames) {
  put_run(frame.data(), frames);
  return frame;
}

inline Memory tagged_frame(Message message, std::uint32_t key, std::uint64_t address, ConstBytes payload, bool last) {
  Memory frame = frame_around(tagged_header_size, payload);
  put_tagged_header(frame.data(), message, static_cast<std::uint32_t>(payload.size()), last, key, address);
  return frame;
}

inline Memory write_frame(std::uint32_t key, std::uint64_t address, ConstBytes payload, bool last = true) {
  return tagged_frame(Message::write, key, address, payload, last);
}

inline Memory response_frame(std::uint64_t offset, ConstBytes payload, bool last = true) {
  return tagged_frame(Message::read_response, placeholder_key, offset, payload, last);
}

inline Memory send_frame(std::uint32_t sequence, ConstBytes payload, std::uint32_t offset = 0, bool last = true) {
  Memory frame = frame_around(untagged_header_size, payload);
  put_untagged_header(frame.data(), Message::send, static_cast<std::uint32_t>(payload.size()), last, send_queue,
                      sequence, offset);
  return frame;
}

inline Memory invalidating_frame(std::uint32_t sequence, ConstBytes payload, std::uint32_t key) {
  Memory frame = send_frame(sequence, payload);
  put_control(frame.data(), Header(frame.data()).length(), last_flag, Message::send_invalidate);
  store<std::uint32_t>(&frame[4], key);
  return frame;
}

inline Memory read_frame(std::uint32_t sequence, const ReadRequest& request) {
  Memory frame = frame_around(read_request_size, {});
  put_read_request(frame.data(), sequence, request);
  return frame;
}

inline Memory offer_frame(std::uint32_t key, std::uint64_t address, std::uint32_t length) {
  Memory frame = frame_around(read_request_size, {});
  put_read_request(frame.data(), 0, {.source_address = address, .source_key = key, .length = length}, Message::offer);
  return frame;
}

inline Memory early_frame(std::uint64_t offset, ConstBytes payload, bool last = true) {
  return tagged_frame(Message::early_response, placeholder_key, offset, payload, last);
}

inline Memory read_frame(std::uint32_t sequence, std::uint32_t key, std::uint64_t address, std::uint32_t length) {
  return read_frame(sequence, {.source_address = address, .sink_key = 9, .source_key = key, .length = length});
}

}  // namespace longarm::fabric::tcp::test
