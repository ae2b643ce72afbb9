#include "client/request/call_task.hpp"

#include "base/text.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {
namespace {

constexpr std::uint64_t largest_report = 256_MiB;

}  // namespace

CallTask::CallTask(Peer& its_peer, std::string_view method, ConstBytes args, const CallOptions& options)
    : RequestTask(its_peer, Kind::request, options.timeout, wire::MessageType::call),
      space_(options.output),
      input_(options.input),
      keys_(its_peer.memory().short_lists) {
  follows_progress = options.timeout_follows_progress;
  method_ = {copies_.data(), method.copy(copies_.data(), method.size())};
  char* const rest = copies_.data() + method.size();
  args_ = {rest, args.text().copy(rest, args.size())};
  if (!input_.empty()) leases_[0] = peer->memory().pins.hold(input_);
  if (!space_.empty()) leases_[1] = peer->memory().pins.hold(space_);
}

std::string CallTask::activity() const { return "calling " + quote(method_); }

void CallTask::check_input_size(const Peer& server, std::uint64_t size) {
  if (size <= server.max_payload()) return;
  longarm::fail(Errc::too_large,
                "the input is {} bytes, but the limit of {} is {}; send less, or raise its max_payload", size,
                server.name(), server.max_payload());
}

bool CallTask::prepare(queues::Channel& channel, DeviceQueues& queues) {
  check_input_size(*peer, input_.size());
  const std::uint64_t limit = peer->max_payload();
  space_offered_ = method_.starts_with(wire::reserved_prefix) ? space_.size() : std::min(space_.size(), limit);
  const auto lent = [](ConstBytes bytes) { return bytes.size() > wire::max_inline_payload ? bytes : ConstBytes(); };
  return keys_.acquire({lent(input_), leases_[0]}, {lent(space_.first(space_offered_)), leases_[1]}, channel, queues) &&
         keys_.bind(channel);
}

void CallTask::encode(wire::Writer& out) const {
  wire::CallRequest request;
  request.method = method_;
  request.args = args_;
  request.input_size = input_.size();
  request.output_space = space_offered_;
  if (input_.size() <= wire::max_inline_payload) request.inline_input = input_;
  keys_.describe(request);
  request.encode(out);
}

void CallTask::on_reply(wire::Reader& in) {
  const wire::CallReply answer = wire::CallReply::decode(in);
  if (answer.output_size > space_offered_)
    longarm::fail(Errc::protocol, "the server's output overruns the space for it");
  std::copy(answer.inline_output.begin(), answer.inline_output.end(), space_.begin());
  if (!answer.result.empty()) reply_.result = answer.result.text();
  reply_.output = space_.first(answer.output_size);
  if (answer.inline_output.empty()) keys_.deliver(reply_.output);
  on_answer();
}

void CallTask::on_refusal(const Error& refusal) {
  refusal_ = giving_up && refusal.errc() == Errc::cancelled ? *error : refusal;
  on_answer();
}

void CallTask::on_answer() {
  answered_ = true;
  if (keys_.any_posted()) return peer->requests().finish(*this);
  settle();
}

void CallTask::finish(queues::Channel& channel) {
  if (keys_.invalidate(channel)) settle();
}

void CallTask::settle() {
  keys_.release();
  if (!std::exchange(answered_, false)) return end();  // It gave up before it was sent.
  std::optional<Error> refusal = std::exchange(refusal_, std::nullopt);
  if (!refusal || !can_mend(*refusal)) {
    error = std::move(refusal);
    return end();
  }
  if (giving_up) return end();
  mend(*refusal);
  peer->requests().add(*this);
  peer->schedule();
}

void CallTask::on_lost(const Error& why) {
  if (!answered_ || (refusal_ && can_mend(*refusal_))) return RequestTask::on_lost(why);
  error = refusal_;
  end();
}

bool CallTask::withdraw() {
  error = with_fate(*error, sent || answered_);
  if (sent) {
    peer->requests().cancel_call(id);
  } else if (keys_.any_posted()) {
    peer->requests().finish(*this);
  }
  return !sent && !keys_.any_posted();
}

void CallTask::on_end() {
  keys_.release();
  for (PinLease* lease : leases_) {
    if (lease != nullptr) lease->release();
  }
}

ReportTask::ReportTask(Peer& its_peer, std::string_view method, ConstBytes args, std::uint64_t likely_size,
                       std::optional<Duration> limit)
    : CallTask(its_peer, method, args, {.timeout = limit}),
      storage_(std::clamp<std::uint64_t>(likely_size, wire::max_inline_payload, largest_report)) {
  space_ = storage_;
}

bool ReportTask::can_mend(const Error& refusal) const {
  return refusal.errc() == Errc::output_too_small && refusal.needed() > storage_.size() &&
         refusal.needed() <= largest_report;
}

void ReportTask::mend(const Error& refusal) {
  storage_.resize(refusal.needed() +
                  refusal.needed() / 4);  // It may have grown by the time that it is asked for again.
  space_ = storage_;
}

AtomicTask::AtomicTask(Peer& its_peer, std::shared_ptr<OpenRegion> region, const wire::AtomicRequest& request,
                       std::optional<Duration> limit)
    : RequestTask(its_peer, Kind::bound, limit, wire::MessageType::atomic),
      region_(std::move(region)),
      request_(request) {}

std::string AtomicTask::activity() const { return "running an atomic on region " + quote(region_->info.name); }

bool AtomicTask::prepare(queues::Channel& /*channel*/, DeviceQueues& /*queues*/) {
  region_->check_usable();
  return region_->ready;
}

void AtomicTask::on_reply(wire::Reader& in) { succeed(in.get<std::uint64_t>()); }

void AtomicTask::succeed(std::uint64_t before) {
  before_ = before;
  error.reset();
  end();
}

bool AtomicTask::withdraw() {
  error = with_fate(*error, sent);
  return !sent;
}

}  // namespace longarm::detail
