#include "fabric/tcp/receiver.hpp"

#include <algorithm>

namespace longarm::fabric::tcp {
namespace {

/// From this size on, a system call for each frame costs less than copying its payload.
constexpr std::uint32_t bulk_payload = 16 * 1024;

/// Checks a header's first `control_size` bytes, and returns its size.
inline std::uint32_t checked_header_size(Header header) {
  if (!header.knows_ddp_version()) terminate_for(header.tagged() ? Fault::tagged_version : Fault::untagged_version);
  if (!header.knows_rdmap_version()) terminate_for(Fault::bad_rdmap_version);
  const Message message = header.message();
  const bool tagged =
      message == Message::write || message == Message::read_response || message == Message::early_response;
  if (message > Message::early_response || tagged != header.tagged()) terminate_for(Fault::opcode);

  const std::uint32_t size = tagged                                                          ? tagged_header_size
                             : message == Message::read_request || message == Message::offer ? read_request_size
                             : message == Message::terminate                                 ? terminate_header_size
                                                                                             : untagged_header_size;
  if (header.length() < size) terminate_for(Fault::malformed);
  return size;
}

[[noreturn, gnu::cold]] void refuse(Fault fault, Header header) {
  terminate_for(fault, {header.bytes(), checked_header_size(header)});
}

Fault fault_for(Verdict verdict, bool writing) {
  switch (verdict) {
    case Verdict::other_stream:
      return writing ? Fault::sink_of_another_stream : Fault::source_of_another_stream;
    case Verdict::no_right:
      return Fault::access;
    case Verdict::wraps:
      return writing ? Fault::sink_wraps : Fault::source_wraps;
    case Verdict::out_of_bounds:
      return writing ? Fault::sink_bounds : Fault::source_bounds;
    default:
      return writing ? Fault::sink_key : Fault::source_key;
  }
}

std::uint32_t at_most(std::uint32_t wanted, const std::byte* at, const std::byte* end) {
  return static_cast<std::uint32_t>(std::min<std::ptrdiff_t>(wanted, end - at));
}

}  // namespace

inline void Receiver::begin_write(Header header) {
  key_ = header.key();
  target_ = nullptr;
  if (payload_left_ == 0) return;
  const Verdict verdict = stream_.keys.check(stream_.id, key_, header.address(), payload_left_, true);
  if (verdict != Verdict::allowed) refuse(fault_for(verdict, true), header);
  stream_.keys.count(last_ ? 1 : 0, payload_left_);
  target_ = reinterpret_cast<std::byte*>(header.address());
}

inline void Receiver::take_read_request(Header header) {
  if (header.queue() != read_queue) refuse(Fault::queue, header);
  if (header.sequence() != reads_ + 1) refuse(Fault::sequence, header);
  if (header.offset() != 0) refuse(Fault::offset, header);
  if (header.length() != read_request_size || !header.last()) refuse(Fault::malformed, header);
  if (sender_.responses_due() >= read_depth_) refuse(Fault::too_many_reads, header);
  const ReadRequest request = header.read_request();
  if (request.length != 0) {
    const Verdict verdict =
        stream_.keys.check(stream_.id, request.source_key, request.source_address, request.length, false);
    if (verdict != Verdict::allowed) refuse(fault_for(verdict, false), header);
    stream_.keys.count(1, request.length);
    __builtin_prefetch(reinterpret_cast<const void*>(request.source_address));  // So scattered ones wait together.
  }
  ++reads_;
  sender_.enqueue_response(request);
}

void Receiver::take_offer(Header header) {
  if (sender_.early_input().is_open()) refuse(Fault::sequence, header);
  if (header.length() != read_request_size || !header.last() || header.read_request().length == 0)
    refuse(Fault::malformed, header);
  sender_.early_input().open(header.read_request());
}

void Receiver::aim_early_response() {
  target_ = sender_.early_input().place_for(payload_left_);
  if (target_ != nullptr) return;
  progress_ += payload_left_;  // The response to a later READ waits behind it.
  trailer_left_ += std::exchange(payload_left_, 0);
  in_bulk_ = false;
}

inline std::byte* Receiver::response_target(Header header, std::uint32_t payload, bool last) {
  if (!sender_.awaits_response()) refuse(Fault::opcode, header);
  if (header.key() != placeholder_key) refuse(Fault::sink_key, header);
  const Bytes sink = sender_.read_sink();
  const std::size_t room = sink.size() - response_offset_;
  if (header.address() != response_offset_ || (last ? payload != room : payload > room))
    refuse(Fault::sink_bounds, header);
  return sink.data() + std::exchange(response_offset_, last ? 0 : response_offset_ + payload);
}

inline void Receiver::begin_send(Header header) {
  if (header.queue() != send_queue) refuse(Fault::queue, header);
  if (header.sequence() != sends_ + 1) refuse(Fault::sequence, header);
  if (header.offset() != send_offset_) refuse(Fault::offset, header);
  key_ = header.key();
  if (std::exchange(hide_send_, false) && payload_left_ == 0 && header.last()) return;

  if (!receiving_) {
    if (shared_ != nullptr ? !shared_->take(receive_) : own_.empty()) refuse(Fault::no_receive, header);
    if (shared_ == nullptr) {
      receive_ = own_.front();
      own_.pop();
    }
    receiving_ = true;
  }
  if (payload_left_ > receive_.length - send_offset_) refuse(Fault::too_long, header);
  target_ = receive_.data + send_offset_;
  send_offset_ += payload_left_;
}

inline void Receiver::end_send() {
  ++sends_;
  if (!receiving_) return;  // It was hidden.
  const bool invalidates = message_ == Message::send_invalidate || message_ == Message::send_solicited_invalidate;
  if (invalidates && !stream_.keys.invalidate(stream_.id, key_)) terminate_for(Fault::cannot_invalidate);
  stream_.report(Completion::Kind::received, receive_.id, send_offset_);
  receiving_ = false;
  send_offset_ = 0;
}

inline void Receiver::begin_frame(Header header, std::uint32_t header_size) {
  payload_size_ = payload_left_ = header.length() - header_size;
  run_ = header.run();
  trailer_left_ = trailer_size(header.length());
  // The short frame that ends a large message is likely followed by another large one.
  in_bulk_ = !stream_.crc && (payload_left_ >= bulk_payload || (in_bulk_ && !last_));
  message_ = header.message();
  last_ = header.last();
  switch (message_) {
    case Message::write:
      return begin_write(header);
    case Message::read_request:
      return take_read_request(header);
    case Message::read_response:
      target_ = response_target(header, payload_left_, last_);
      return;
    case Message::offer:
      return take_offer(header);
    case Message::early_response:
      if (!sender_.early_input().continues_with(header.address(), payload_left_, last_))
        refuse(Fault::sink_bounds, header);
      return aim_early_response();
    case Message::terminate:
      throw Termination{.fault = decode_terminate(header), .by_peer = true, .header = {}};
    default:
      return begin_send(header);
  }
}

inline void Receiver::end_frame() {
  has_seen_frame_ = true;
  if (!last_) return;
  if (message_ == Message::read_response) {
    sender_.finish_read();
  } else if (message_ == Message::early_response) {
    sender_.finish_early_input();
  } else if (message_ >= Message::send && message_ < Message::terminate) {
    end_send();
  }
}

inline Bytes Receiver::place_for(std::uint32_t count) {
  if (is_on_gpu(target_)) [[unlikely]]
    return stream_.keys.gpu().room(target_, count);
  return {target_, count};
}

/// Takes bytes of a header that may be cut short. Returns the header once it is whole.
const std::byte* Receiver::gather_header(const std::byte*& at, const std::byte* end) {
  const auto fill = [&](std::uint32_t size) {
    if (header_held_ >= size) return true;
    const std::uint32_t count = at_most(size - header_held_, at, end);
    std::copy_n(at, count, header_.begin() + header_held_);
    at += count;
    header_held_ = static_cast<std::uint8_t>(header_held_ + count);
    return header_held_ == size;
  };
  if (!fill(control_size) || !fill(checked_header_size(Header(header_.data())))) return nullptr;
  header_held_ = 0;
  return header_.data();
}

/// Small READs come by the dozen, so a run of their whole frames skips the bookkeeping for pieces.
/// Returns where the run ends.
const std::byte* Receiver::parse_small_reads(const std::byte* at, const std::byte* const end) {
  const std::byte* const start = at;
  while (end - at >= read_request_size + crc_size) {
    const Header header(at);
    const std::uint32_t length = header.length();
    const std::uint32_t size = header.frame_size();
    if (header.form() == form_of(last_flag, Message::read_request) && length == read_request_size) {
      take_read_request(header);
    } else if (header.form() == form_of(tagged_flag | last_flag, Message::read_response) &&
               length > tagged_header_size && length < bulk_payload && size <= end - at && response_offset_ == 0) {
      const std::uint32_t payload = length - tagged_header_size;
      std::memcpy(response_target(header, payload, true), at + tagged_header_size, payload);
      progress_ += payload;
      sender_.finish_read();
    } else {
      break;
    }
    at += size;
  }
  if (at != start) {
    has_seen_frame_ = true;
    in_bulk_ = false;
  }
  return at;
}

void Receiver::parse(const std::byte* at, const std::byte* end) {
  while (at != end) {
    if (trailer_left_ == 0) {
      if (header_held_ == 0) at = parse_small_reads(at, end);
      const bool whole = header_held_ == 0 && end - at >= read_request_size;
      const Header header(whole ? at : gather_header(at, end));
      if (header.bytes() == nullptr) return;
      const std::uint32_t size = checked_header_size(header);
      if (whole) at += size;
      begin_frame(header, size);
    }
    if (const std::uint32_t count = at_most(payload_left_, at, end); count != 0) {
      std::memcpy(place_for(count).data(), at, count);
      placed(count);
      at += count;
    }
    const std::uint32_t skipped = at_most(trailer_left_, at, end);
    at += skipped;
    trailer_left_ -= skipped;
    if (trailer_left_ == 0) end_frame();
  }
}

void Receiver::recheck_target() {
  if (payload_left_ == 0) return;
  if (message_ == Message::early_response) return aim_early_response();
  if (message_ != Message::write) return;
  const auto address = reinterpret_cast<std::uintptr_t>(target_);
  if (stream_.keys.check(stream_.id, key_, address, payload_left_, true) != Verdict::allowed) {
    terminate_for(Fault::sink_key);
  }
}

void Receiver::feed(ConstBytes bytes) {
  if (stream_.crc) return feed_checking_crc(bytes);
  recheck_target();
  parse(bytes.data(), bytes.data() + bytes.size());
}

/// Nothing of a frame is believed, its length apart, until its CRC has passed.
void Receiver::feed_checking_crc(ConstBytes bytes) {
  const auto size_of_first = [](ConstBytes frames) -> std::size_t {
    return frames.size() < length_field_size ? length_field_size : Header(frames.data()).frame_size();
  };
  const auto accept = [this](ConstBytes frame) {
    if (!crc_matches(frame)) terminate_for(Fault::crc);
    parse(frame.data(), frame.data() + frame.size());
  };
  while (!bytes.empty()) {
    std::size_t count = size_of_first(bytes);
    if (unchecked_.empty() && count <= bytes.size()) {
      accept(bytes.first(count));
    } else {
      count = std::min(size_of_first(unchecked_) - unchecked_.size(), bytes.size());
      unchecked_.insert(unchecked_.end(), bytes.data(), bytes.data() + count);
      if (unchecked_.size() == size_of_first(unchecked_)) {
        accept(unchecked_);
        unchecked_.clear();
      }
    }
    bytes = bytes.subspan(count);
  }
}

Bytes Receiver::landing() {
  if (!in_bulk_) return {};
  recheck_target();
  return place_for(payload_left_);
}

bool Receiver::may_fill(std::uint32_t size) {
  if (is_on_gpu(target_)) return false;
  if (message_ == Message::early_response) return size <= sender_.early_input().room();
  if (message_ == Message::read_response)
    return !last_ && size - payload_left_ <= sender_.read_sink().size() - response_offset_;
  const auto address = reinterpret_cast<std::uintptr_t>(target_);
  return message_ == Message::write && stream_.keys.check(stream_.id, key_, address, size, true) == Verdict::allowed;
}

Receiver::Scatter Receiver::scatter(Bytes scratch, std::uint32_t most_frames) {
  Scatter scatter;
  const auto add = [&](Bytes part) {
    scatter.parts[scatter.count++] = {part.data(), part.size()};
    scatter.bytes += part.size();
  };
  add(landing());
  const std::uint32_t frames = scatter.bytes != 0 ? std::min<std::uint32_t>(run_, most_frames) : 0;
  if (frames != 0 && may_fill(payload_left_ + frames * payload_size_)) {
    const std::uint32_t gap = trailer_left_ + tagged_header_size;
    for (std::size_t frame = 0; frame < frames; ++frame, scratch = scratch.subspan(gap)) {
      add(scratch.first(gap));
      add({target_ + payload_left_ + frame * payload_size_, payload_size_});
    }
  }
  add(scratch);
  return scatter;
}

// Each header is checked as ever. One that isn't as announced has let stray bytes into its message's own range only.
void Receiver::take(const Scatter& scatter, std::size_t count) {
  std::vector<std::byte> strayed;
  for (std::size_t index = 0; count != 0; ++index) {
    const iovec& part = scatter.parts[index];
    const ConstBytes filled(part.iov_base, std::min(count, part.iov_len));
    count -= filled.size();
    const bool is_payload = index % 2 == 0;
    if (!strayed.empty() || (is_payload && index != 0 && (target_ != part.iov_base || payload_left_ != part.iov_len))) {
      strayed.insert(strayed.end(), filled.begin(), filled.end());
    } else if (is_payload) {
      placed(filled.size());
    } else {
      feed(filled);
    }
  }
  if (!strayed.empty()) feed(strayed);
}

void Receiver::abandon() {
  if (std::exchange(receiving_, false) && shared_ != nullptr) shared_->post({&receive_, 1});
}

void Receiver::trim() {
  if (unchecked_.empty()) unchecked_ = std::vector<std::byte>();
}

}  // namespace longarm::fabric::tcp
