#pragma once
// Checks the peer's frames and places their payloads. The bytes may be cut up in any way.

#include <array>

#include "fabric/tcp/sender.hpp"

namespace longarm::fabric::tcp {

/// A header is checked in full before a byte of its payload is placed. Anything wrong throws Termination,
/// after which the receiver must not be fed again.
class Receiver {
 public:
  /// With no `shared` receives, it uses those given to `post`.
  Receiver(const Stream& stream, Sender& sender, ReceiveStack* shared)
      : stream_(stream), sender_(sender), shared_(shared) {}

  void set_read_depth(std::uint32_t depth) { read_depth_ = depth; }
  /// The peer's first Send is its "ready to receive", if that is empty.
  void hide_first_send() { hide_send_ = true; }
  void post(const Receive& receive) { own_.push(receive); }

  void feed(ConstBytes bytes);

  /// Where the next bytes of the stream belong, if they can be read straight there; then call `placed`.
  /// It is valid until the keys are let go.
  Bytes landing();
  void placed(std::size_t count) {
    if (count != 0 && is_on_gpu(target_)) [[unlikely]]
      stream_.keys.gpu().store(target_, count);
    note_placed(static_cast<std::uint32_t>(count));
  }
  /// Where the next bytes go if the peer's frames follow as it has announced: payloads in place, and between them
  /// pieces of the scratch.
  struct Scatter {
    std::array<iovec, 2 * (longest_run + 1)> parts;
    std::size_t count = 0;
    std::size_t bytes = 0;
  };
  /// As `landing`, for up to `most_frames` further frames too. Then call `take`, with the bytes that have come.
  Scatter scatter(Bytes scratch, std::uint32_t most_frames);
  void take(const Scatter& scatter, std::size_t count);

  /// Large frames are coming: read little beyond the landing, so that the next payload need not be copied.
  [[nodiscard]] bool in_bulk() const { return in_bulk_; }

  [[nodiscard]] bool has_seen_frame() const { return has_seen_frame_; }
  /// Grows as responses to this end's READs come in.
  [[nodiscard]] std::uint64_t progress() const { return progress_; }
  [[nodiscard]] bool uses_shared_receives() const { return shared_ != nullptr; }

  /// Gives back a shared receive that is half filled.
  void abandon();
  /// Frees the buffer for CRC checks, if it is empty.
  void trim();

 private:
  void feed_checking_crc(ConstBytes bytes);
  void parse(const std::byte* at, const std::byte* end);
  const std::byte* parse_small_reads(const std::byte* at, const std::byte* end);
  const std::byte* gather_header(const std::byte*& at, const std::byte* end);
  void note_placed(std::uint32_t count) {
    target_ += count;
    payload_left_ -= count;
    if (message_ == Message::read_response || message_ == Message::early_response) progress_ += count;
    if (message_ == Message::early_response && count != 0) sender_.early_input().placed(count);
  }
  /// Where `count` bytes for the target go.
  Bytes place_for(std::uint32_t count);
  /// What a frame's payload may do can change between turns.
  void recheck_target();
  void aim_early_response();
  /// Whether the message under way may fill that many bytes from the target on.
  bool may_fill(std::uint32_t size);

  void begin_frame(Header header, std::uint32_t header_size);
  void begin_write(Header header);
  void take_read_request(Header header);
  void take_offer(Header header);
  std::byte* response_target(Header header, std::uint32_t payload, bool last);
  void begin_send(Header header);
  void end_frame();
  void end_send();

  const Stream& stream_;
  Sender& sender_;
  ReceiveStack* const shared_;
  Fifo<Receive> own_;
  std::uint32_t read_depth_ = 0;

  // The frame under way. There is none while `trailer_left_` is 0.
  std::byte* target_ = nullptr;
  std::uint32_t payload_left_ = 0;
  std::uint32_t trailer_left_ = 0;
  std::uint32_t payload_size_ = 0;
  std::uint8_t run_ = 0;
  std::uint32_t key_ = 0;
  Message message_ = Message::write;
  bool last_ = true;
  std::uint8_t header_held_ = 0;
  std::array<std::byte, read_request_size> header_{};  ///< One that came in pieces.
  std::vector<std::byte> unchecked_;                   ///< With CRCs: a frame that came in pieces.

  // The messages under way.
  Receive receive_;
  bool receiving_ = false;
  std::uint32_t send_offset_ = 0;
  std::uint32_t response_offset_ = 0;
  std::uint32_t sends_ = 0;
  std::uint32_t reads_ = 0;

  bool hide_send_ = false;
  bool has_seen_frame_ = false;
  bool in_bulk_ = false;
  std::uint64_t progress_ = 0;
};

}  // namespace longarm::fabric::tcp
