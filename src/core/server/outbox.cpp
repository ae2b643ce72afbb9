#include "server/outbox.hpp"

#include "base/invariant.hpp"

namespace longarm::detail {
namespace {

bool is_notice(ConstBytes message) { return message.front() == static_cast<std::byte>(wire::MessageType::notice); }

}  // namespace

void Outbox::put_failure(wire::MessageType type, std::uint32_t id, const Error& error) {
  LONGARM_INVARIANT(type != wire::MessageType::notice);
  const wire::Failure failure{.may_have_run = error.may_have_run(), .needed = error.needed(), .message = error.what()};
  put({type, static_cast<std::uint16_t>(error.errc()), id}, [&](wire::Writer& out) { failure.encode(out); });
}

bool Outbox::send(ConstBytes message) {
  if (!channel_->send(message)) return false;
  if (is_notice(message)) {
    has_notice_ = false;
  } else {
    LONGARM_INVARIANT(unanswered_ > 0);
    --unanswered_;
  }
  return true;
}

void Outbox::queue(ConstBytes message) {
  has_notice_ |= is_notice(message);
  std::array<char, sizeof(std::uint16_t)> length{};
  wire::Writer(length).put(static_cast<std::uint16_t>(message.size()));
  queued_.append(length.data(), length.size()).append(message.text());
}

void Outbox::send_queued() {
  for (wire::Reader rest(std::string_view(queued_).substr(sent_)); !rest.empty();) {
    const ConstBytes message = rest.get_sized();
    if (!send(message)) break;
    sent_ += sizeof(std::uint16_t) + message.size();
  }
  // Closing the gap only when it is the larger part keeps the cost for each message constant.
  if (2 * sent_ >= queued_.size()) queued_.erase(0, std::exchange(sent_, 0));
  if (queued_.empty() && queued_.capacity() > 4 * wire::max_message_size) queued_.shrink_to_fit();
}

}  // namespace longarm::detail
