#include "client/connect/attempt.hpp"

#include "base/random.hpp"

namespace longarm::detail {

using Verdict = wire::Answer::Verdict;

Attempt::Attempt(Network& network, const Plan& plan, std::function<void()> on_done)
    : network_(network),
      plan_(plan),
      where_(plan.address.to_string()),
      on_done_(std::move(on_done)),
      timer_(network.loop(), [this] { on_time(); }) {
  hello_.predecessor = plan.predecessor;
  hello_.extra = plan.extra;
  if (network.secret() != nullptr) {
    hello_.stage = wire::Hello::Stage::first;
    fill_random(hello_.nonce);
    hello_.proof = network.secret()->hint(hello_.nonce);
  }
  timer_.set(Clock::now() + plan.patience);
  try {
    same_host_ = is_this_host(plan.address);
  } catch (const Error& error) {
    give_up(error);
    return;
  }
  wants_encryption_ = network.secret() != nullptr && wire::wants_encryption(*network.options().encrypt, same_host_);
  encrypts_ = wants_encryption_ && plan.transport == Transport::tcp;
  find_route();
}

void Attempt::find_route() {
  try {
    route_ = network_.manager(plan_.transport).find_route(plan_.address, [this](const Error* error) {
      error != nullptr ? give_up(*error) : connect();
    });
  } catch (const Error& error) {
    give_up(error);
  }
}

void Attempt::connect() {
  try {
    link_.queues = &network_.queues(plan_.transport, route_->device());
    queues::SharedQueues& shared_queues = link_.queues->shared_queues;
    choose_depths(shared_queues.domain());
    const queues::ChannelShape shape{.send_slots = link_.info.queue_depth,
                                     .initiator_depth = hello_.read_depth,
                                     .responder_depth = hello_.served_depth,
                                     .receives = shared_queues.shares_receives() ? 0 : wire::initial_credits,
                                     // One for each call, one for control, and one for a notice.
                                     .most_receives = network_.options().call_depth + 2};
    link_.channel = std::make_unique<queues::Channel>(shared_queues, static_cast<ChannelOwner&>(*this), shape,
                                                      [&](fabric::QueuePairConfig config) {
                                                        fabric::PresharedKey key;
                                                        if (encrypts_) {
                                                          key = {hello_.key_identity(), network_.secret()->tls_key()};
                                                          config.encrypt_with = &key;
                                                        }
                                                        return route_->connect(config, hello_.encode());
                                                      });
  } catch (const Error& error) {
    give_up(error);
  }
}

void Attempt::choose_depths(const memory::Domain& domain) {
  constexpr std::uint64_t served_depth = 16;
  const fabric::Capabilities& device = domain.capabilities();
  const ClientOptions& options = network_.options();
  const auto most = std::bit_floor(std::min<std::uint64_t>(device.max_qp_init_rd_atom, wire::max_read_depth));
  if (options.read_depth > most) {
    fail(Errc::device_limit, "read depth is {}, but the client's device {} allows {} (max_qp_rd_atom); lower it",
         *options.read_depth, domain.name(), most);
  }
  if (options.queue_depth > device.max_qp_wr) {
    fail(Errc::device_limit, "queue depth is {}, but the client's device {} allows {} (max_qp_wr); lower it",
         *options.queue_depth, domain.name(), device.max_qp_wr);
  }
  hello_.autonomous = device.autonomous;
  hello_.depth_explicit = options.read_depth.has_value();
  hello_.read_depth = std::bit_ceil(options.read_depth.value_or(most));
  hello_.served_depth = static_cast<std::uint32_t>(std::bit_floor(std::min(device.max_qp_rd_atom, served_depth)));
  // Slots cost a card memory, and `tcp` nothing. There, the deepest batch of READs is posted whole.
  const unsigned default_queue_depth = device.needs_registration ? 128 : 256;
  link_.info.queue_depth = options.queue_depth.value_or(std::min<std::uint64_t>(default_queue_depth, device.max_qp_wr));
  if (hello_.stage == wire::Hello::Stage::proving)
    hello_.proof = network_.secret()->prove(hello_, link_.answer.server_id);
}

// Gives up, and returns nothing, unless the data is from the Longarm server that is wanted.
std::optional<wire::Answer> Attempt::read_answer(ConstBytes data) {
  const std::optional<std::uint8_t> version = wire::peer_version(data);
  if (version && version != wire::wire_version) {
    give_up(Failure::Kind::refused,
            make_error(Errc::protocol,
                       "the server at {} speaks wire version {}, but this Longarm speaks {}; upgrade the {}", where_,
                       *version, wire::wire_version, *version > wire::wire_version ? "client" : "server"));
    return std::nullopt;
  }
  try {
    const wire::Answer answer = wire::Answer::decode(data);
    const bool same_service =
        plan_.service == 0 || answer.verdict != Verdict::welcome || answer.service == plan_.service;
    if (plan_.server_id == 0 || (answer.server_id == plan_.server_id && same_service)) return answer;
    give_up(Failure::Kind::absent, make_error(Errc::unreachable, "{} now belongs to another server", where_));
  } catch (const Error&) {
    give_up(Failure::Kind::absent,
            make_error(Errc::protocol, "what answers at {} isn't a Longarm server; check the address and the port",
                       where_));
  }
  return std::nullopt;
}

bool Attempt::proves_token(const wire::Answer& answer) const {
  return network_.secret() != nullptr && wire::Secret::same(answer.proof, network_.secret()->prove(answer, hello_));
}

/// Although this end insists on encryption.
bool Attempt::would_be_plain_tcp(const wire::Answer& answer) const {
  return wants_encryption_ && !encrypts_ && !(hello_.autonomous && answer.autonomous);
}

void Attempt::on_established() {
  const std::optional<wire::Answer> answer = read_answer(link_.channel->queue_pair().peer_data());
  if (!answer) return;
  const bool has_proved = encrypts_ || hello_.stage == wire::Hello::Stage::proving;
  if (network_.secret() != nullptr && (!has_proved || !proves_token(*answer))) {
    return give_up(Failure::Kind::refused,
                   make_error(Errc::unauthenticated,
                              "the server at {} did not prove that it has the token; check the address", where_));
  }
  if (would_be_plain_tcp(*answer)) return give_up_on_iwarp();
  if (answer->verdict != Verdict::welcome || answer->read_depth > hello_.read_depth ||
      answer->server_read_depth > hello_.served_depth) {
    return give_up(Failure::Kind::refused,
                   make_error(Errc::protocol, "the server at {} gave a welcome that makes no sense", where_));
  }
  link_.channel->queue_pair().start(answer->read_depth, answer->autonomous);
  link_.answer = *answer;
  ConnectionInfo& info = link_.info;
  info.peer = where_;
  info.transport = plan_.transport;
  info.device = link_.queues->shared_queues.domain().name();
  info.read_depth = answer->read_depth;
  info.server_read_depth = answer->server_read_depth;
  info.max_payload = answer->value;
  info.server_id = answer->server_id;
  info.encrypted = encrypts_;
  info.same_host = same_host_;
  succeeded_ = true;
  timer_.set(TimePoint());
}

void Attempt::on_message(ConstBytes /*message*/) { fail(Errc::protocol, "the server spoke first"); }

void Attempt::on_closed() {
  using Cause = fabric::CloseReason::Cause;
  const fabric::CloseReason close_reason = link_.channel->close_reason();
  const std::string data(close_reason.cause == Cause::refused ? link_.channel->queue_pair().peer_data().text() : "");
  link_.channel.reset();
  route_.reset();
  if (failure_) return;
  if (close_reason.cause != Cause::foreign && data.find_first_not_of('\0') == std::string::npos) {
    const Error absence =
        make_error(Errc::unreachable, "{} by {}: {}", where_, to_string(plan_.transport), close_reason.detail);
    if (close_reason.cause != Cause::no_tls) return give_up(Failure::Kind::absent, absence);
    tls_failure_ = absence;
    encrypts_ = false;
    return find_route();
  }
  if (const std::optional<wire::Answer> answer = read_answer(data)) follow_refusal(*answer);
}

void Attempt::follow_refusal(const wire::Answer& answer) {
  const bool goes_on = answer.verdict == Verdict::challenge || answer.verdict == Verdict::needs_encryption;
  if (!goes_on || encrypts_ || !proves_token(answer) || challenges_left_-- == 0)
    return give_up(Failure::Kind::refused, explain_refusal(answer));
  if (answer.verdict == Verdict::needs_encryption || would_be_plain_tcp(answer)) {
    if (hello_.autonomous || answer.autonomous) return give_up_on_iwarp();
    if (tls_failure_) return give_up(Failure::Kind::absent, *tls_failure_);
    encrypts_ = wants_encryption_ = true;
    hello_.stage = wire::Hello::Stage::first;
    hello_.proof = network_.secret()->hint(hello_.nonce);
  } else {
    link_.answer = answer;
    hello_.stage = wire::Hello::Stage::proving;
    hello_.challenge = answer.value;
  }
  find_route();
}

/// One end is an iWARP device and the other is `tcp`.
void Attempt::give_up_on_iwarp() {
  give_up(hello_.autonomous ? Failure::Kind::local : Failure::Kind::refused,
          make_error(Errc::not_supported,
                     "the connection to {} must be encrypted, which the {}'s iWARP device can't do; use transport tcp "
                     "there, or set encrypt to never at both ends",
                     where_, hello_.autonomous ? "client" : "server"));
}

Error Attempt::explain_refusal(const wire::Answer& answer) const {
  const std::string server = "the server at " + where_;
  switch (answer.verdict) {
    case Verdict::full:
      return make_error(Errc::server_full, "server full: {} takes {} clients; try later, or raise its --max-clients",
                        where_, answer.value);
    case Verdict::no_resources:
      return make_error(Errc::server_full, "{} has no resources for another client; its log says why", server);
    case Verdict::depth:
      return make_error(Errc::device_limit,
                        "read depth is {}, but {} allows {} (its max_qp_rd_atom or read depth); lower it",
                        hello_.read_depth, server, answer.value);
    case Verdict::needs_token:
      return make_error(Errc::unauthenticated,
                        "{} needs a token; give its token with --token-file or LONGARM_TOKEN_FILE", server);
    case Verdict::has_no_token:
      return make_error(Errc::unauthenticated,
                        "{} has no token, so it can't prove itself; give it this token, or connect without one",
                        server);
    case Verdict::other_user:
      return make_error(Errc::unauthenticated,
                        "{} has no token, so it lets in only its own user ({}) and root; give both ends a token, or "
                        "start it with --allow-anyone",
                        server, answer.value);
    case Verdict::challenge:
    case Verdict::bad_proof:
      return make_error(Errc::unauthenticated, "wrong token: {} has a different one; give both the same token file",
                        server);
    default:
      return make_error(Errc::protocol, "{} refused the handshake; run the same version of Longarm on both ends",
                        server);
  }
}

void Attempt::give_up(const Error& error) {
  give_up(error.errc() == Errc::unreachable ? Failure::Kind::absent : Failure::Kind::local, error);
}

void Attempt::give_up(Failure::Kind kind, const Error& error) {
  failure_ = {kind, error};
  if (link_.channel) link_.channel->close({});
  timer_.set(TimePoint());
}

std::string Attempt::progress() const {
  if (failure_) return failure_->error.what();
  const std::string state = link_.channel ? link_.channel->queue_pair().handshake_state() : "no answer";
  return fmt::format("{} by {}: {}", where_, to_string(plan_.transport), state);
}

void Attempt::on_time() {
  // The timer is late only if nobody has run the client, and a handshake needs both ends.
  const Clock::duration absence = Clock::now() - timer_.was_due();
  if (!succeeded_ && !failure_ && absence > 100ms && !std::exchange(has_forgiven_absence_, true))
    return timer_.set(Clock::now() + plan_.patience);
  if (!succeeded_ && !failure_) failure_ = {Failure::Kind::silent, Error(Errc::unreachable, progress())};
  std::exchange(on_done_, nullptr)();
}

}  // namespace longarm::detail
