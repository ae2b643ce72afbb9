#pragma once

#include "queues/channel.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

/// One connection's messages to its client, which leave in the order that they were put in.
/// The client's credits bound them: there is one reply to each request, and at most one notice.
class Outbox {
 public:
  /// The channel need not have been constructed yet.
  explicit Outbox(queues::Channel* channel) : channel_(channel) {}

  /// Counts a request. Returns how many are now waiting for their replies to leave.
  std::uint32_t expect_reply() { return ++unanswered_; }

  /// Takes a message with a body from `encode(wire::Writer&)`.
  template <class Encode>
  void put(const wire::Header& header, Encode encode) {
    wire::MessageSpace space;
    wire::Writer out(space);
    header.encode(out);
    encode(out);
    if (!open_ || !empty() || !send(out.written())) queue(out.written());
  }
  void put_failure(wire::MessageType type, std::uint32_t id, const Error& error);

  /// Within the channel's pump: sends what is queued. Until `close`, new messages go straight to the channel.
  void open() {
    if (!empty()) send_queued();
    open_ = true;
  }
  void close() { open_ = false; }
  [[nodiscard]] bool empty() const { return queued_.empty(); }
  [[nodiscard]] bool has_notice() const { return has_notice_; }

 private:
  bool send(ConstBytes message);
  void queue(ConstBytes message);
  void send_queued();

  queues::Channel* channel_;
  std::uint32_t unanswered_ = 0;
  bool open_ = false;
  bool has_notice_ = false;
  std::string queued_;    // Each message behind its length.
  std::size_t sent_ = 0;  // Bytes at the front of `queued_` that have left.
};

}  // namespace longarm::detail
