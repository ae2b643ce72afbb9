#include "client/connect/dialer.hpp"

#include "base/log.hpp"

namespace longarm::detail {

using FailureKind = Attempt::Failure::Kind;

Dialer::Dialer(Engine& engine, const Target& target, const Plan& plan, OnDone on_done)
    : engine_(engine),
      target_(target),
      plan_(plan),
      on_done_(std::move(on_done)),
      may_fall_back_(engine.options().transport == Transport::automatic ||
                     engine.options().transport == Transport::local),
      pause_(engine.loop(), [this] { start_round(); }),
      notice_(engine.loop(), [this] { log(LogLevel::info, "waiting for {}: {}", target_.name(), last_seen()); }) {
  notice_.set(Clock::now() + 1s);
  start_round();
}

std::string Dialer::last_seen() const {
  // An attempt that has only just begun says less than the one that failed before it.
  const bool stuck = attempt_ && (last_seen_.empty() || Clock::now() - attempt_started_ > 250ms);
  if (stuck) return attempt_->progress();
  return last_seen_.empty() ? "its address is still being looked up" : last_seen_;
}

void Dialer::start_round() {
  if (auto candidate = target_.at_hand()) return try_candidates({std::move(*candidate)});
  try {
    const auto registry = target_.needs_registry() ? engine_.registry() : nullptr;
    look_up_.start(
        engine_, [target = target_, registry] { return target.locate(registry.get()); },
        [this](Result<std::vector<Candidate>> found) {
          if (found) return try_candidates(found.value());
          last_seen_ = found.error().what();
          pause_.set(backoff_.next());
        });
  } catch (const Error& error) {
    last_seen_ = error.what();
    pause_.set(backoff_.next());
  }
}

void Dialer::try_candidates(std::vector<Candidate> candidates) {
  round_ = {.candidates = std::move(candidates)};
  std::stable_partition(round_.candidates.begin(), round_.candidates.end(),
                        [&](const Candidate& candidate) { return candidate.server_id == plan_.last_server; });
  try_address();
}

void Dialer::try_address() {
  if (round_.address == round_.candidates[round_.candidate].addresses.size()) {
    round_.hopeful |= std::exchange(round_.candidate_hopeful, false);
    round_.address = 0;
    if (++round_.candidate == round_.candidates.size()) return end_round();
  }
  fallback_ = {};
  attempt(engine_.options().transport == Transport::tcp ? Transport::tcp : Transport::rdma);
}

void Dialer::attempt(Transport transport) {
  const Candidate& candidate = round_.candidates[round_.candidate];
  const bool has_rivals = round_.candidates.size() > 1 || candidate.addresses.size() > 1 || target_.needs_registry();
  Clock::duration patience = has_rivals ? 2s * (1U << std::min(silent_rounds_, 4U)) : 30s;
  attempt_started_ = Clock::now();
  if (transport == Transport::rdma && may_fall_back_) {
    // A host with no device never answers RoCE. One whose backlog was full answers the retry, 4.6 s later.
    patience = std::clamp<Clock::duration>((plan_.deadline - attempt_started_) / 3, 200ms,
                                           fallback_.rdma_confirmed ? 10s : 2s);
  }
  attempt_.reset();
  attempt_ = std::make_unique<Attempt>(engine_,
                                       Attempt::Plan{.transport = transport,
                                                     .address = candidate.addresses[round_.address],
                                                     .server_id = candidate.server_id,
                                                     .service = wire::service_hash(target_.service()),
                                                     .predecessor = plan_.predecessor,
                                                     .patience = patience},
                                       [this] { on_attempt(); });
}

void Dialer::on_attempt() {
  const Transport transport = attempt_->plan().transport;
  if (const std::optional<Attempt::Failure> failure = attempt_->failure()) {
    attempt_.reset();
    return on_failure(*failure, transport);
  }
  Established& link = attempt_->link();
  if (transport == Transport::tcp && may_fall_back_ && link.answer.has_rdma && fallback_.rdma_chances > 0) {
    // The server was still starting, or busy, when RDMA was tried.
    fallback_.rdma_confirmed = true;
    plan_.predecessor = link.answer.connection_id;
    return attempt(Transport::rdma);
  }
  if (transport == Transport::tcp && !fallback_.reason.empty()) {
    const bool unexpected = link.answer.has_rdma && fallback_.is_fault;
    if (!link.answer.has_rdma && !fallback_.rdma_unusable_here)
      fallback_.reason = "the server has no RDMA listener at " + link.info.peer;
    link.info.fallback_reason = fallback_.reason;
    log(unexpected ? LogLevel::warning : LogLevel::debug, "using tcp for {}: {}", target_.name(), fallback_.reason);
  }
  finish(std::move(link));
}

void Dialer::on_failure(const Attempt::Failure& failure, Transport transport) {
  log(LogLevel::debug, "no connection to {} yet: {}", target_.name(), failure.error.what());
  const Errc code = failure.error.errc();
  if (transport == Transport::rdma && may_fall_back_ && failure.kind != FailureKind::refused &&
      code != Errc::device_limit) {
    fallback_.reason = failure.error.what();
    fallback_.is_fault = code != Errc::no_device;
    fallback_.rdma_unusable_here = failure.kind == FailureKind::local;
    const bool hopeless =
        fallback_.rdma_unusable_here || (failure.kind == FailureKind::silent && fallback_.rdma_confirmed);
    fallback_.rdma_chances = hopeless ? 0 : fallback_.rdma_chances - 1;
    return attempt(Transport::tcp);
  }
  last_seen_ = failure.error.what();
  ++round_.address;
  if (failure.kind == FailureKind::refused) {
    round_.address = round_.candidates[round_.candidate].addresses.size();
    round_.candidate_hopeful = false;
    round_.refusal = failure.error;
  } else if (failure.kind == FailureKind::local) {
    if (!round_.refusal) round_.refusal = failure.error;
  } else {
    round_.candidate_hopeful = true;
    if (failure.kind == FailureKind::silent) round_.met_silence = true;
  }
  try_address();
}

void Dialer::end_round() {
  if (!round_.hopeful) return finish(*round_.refusal);
  if (round_.refusal) last_seen_ = round_.refusal->what();
  if (round_.met_silence) ++silent_rounds_;
  pause_.set(backoff_.next());
}

}  // namespace longarm::detail
