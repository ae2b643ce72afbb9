#include "client/connect/dialer.hpp"

#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

constexpr auto tcp_head_start = 100ms;
// Longer, so that tcp at a later address doesn't beat a handshake on a card that is merely slow.
constexpr auto rdma_head_start = 1s;

}  // namespace

Dialer::Dialer(Network& network, const ConnectTarget& target, const Plan& plan, OnDone on_done)
    : network_(network),
      target_(target),
      plan_(plan),
      on_done_(std::move(on_done)),
      pause_(network.loop(),
             [this] { last_failure_ && !target_.wait_for_server ? finish(*last_failure_) : start_round(); }),
      head_start_(network.loop(),
                  [this] {
                    const AddressDialer& latest = *running_.back().dialer;
                    const TimePoint until = latest.started() + rdma_head_start;
                    latest.trying_rdma() && Clock::now() < until ? head_start_.set(Clock::now() + tcp_head_start)
                                                                 : start_next();
                  }),
      notice_(network.loop(), [this] { log(LogLevel::info, "waiting for {}: {}", target_.name(), last_seen()); }),
      listing_(network, [this](Result<std::vector<ServiceInfo>> listing) { on_listing(std::move(listing)); }) {
  notice_.set(Clock::now() + 1s);
  start_round();
}

std::string Dialer::last_seen() const {
  // An attempt that has only just begun says less than the one that failed before it.
  if (!running_.empty() && (!last_failure_ || Clock::now() - running_.front().dialer->started() > 250ms)) {
    return running_.front().dialer->attempt().progress();
  }
  return last_failure_ ? last_failure_->what() : "its address is still being looked up";
}

void Dialer::start_round() {
  if (auto candidate = target_.at_hand()) return try_candidates(std::vector{std::move(*candidate)});
  if (!target_.needs_registry()) return locate({});
  registry::Query query{.prefix = target_.service(), .exact = true, .any_will_do = true};
  if (found_none_) query.known.emplace();
  try {
    listing_.start(query);
  } catch (const Error& error) {
    try_candidates(error);
  }
}

void Dialer::on_listing(Result<std::vector<ServiceInfo>> listing) {
  found_none_ = false;
  if (!listing) {
    const Errc code = listing.error().errc();
    return code == Errc::unauthenticated || code == Errc::not_supported ? finish(listing.error())
                                                                        : try_candidates(listing.error());
  }
  std::vector<ServiceInfo> listed = listing.value();
  if (!listed.empty()) return locate(std::move(listed));
  found_none_ = true;
  try_candidates(make_error(Errc::unreachable, "no server is registered as {} in {}", quote(target_.service()),
                            network_.registry_location()));
}

void Dialer::locate(std::vector<ServiceInfo> listed) {
  try {
    look_up_.start(
        network_.context().helpers(), network_.loop(),
        [target = target_, servers = std::move(listed)] { return target.locate(servers); },
        [this](Result<std::vector<Candidate>> found) { try_candidates(std::move(found)); });
  } catch (const Error& error) {
    try_candidates(error);
  }
}

void Dialer::try_candidates(Result<std::vector<Candidate>> found) {
  if (!found) {
    last_failure_ = found.error();
    return try_again();
  }
  round_ = {.candidates = found.value()};
  std::stable_partition(round_.candidates.begin(), round_.candidates.end(),
                        [&](const Candidate& candidate) { return candidate.server_id == plan_.last_server; });
  if (target_.service().empty() && !target_.other_addresses.addresses.empty())
    round_.candidates.push_back(target_.other_addresses);
  round_.refused.resize(round_.candidates.size());
  round_.hopeful.resize(round_.candidates.size());
  start_next();
}

void Dialer::start_next() {
  head_start_.cancel();
  const std::vector<Candidate>& candidates = round_.candidates;
  while (round_.candidate < candidates.size() &&
         (round_.refused[round_.candidate] || round_.address == candidates[round_.candidate].addresses.size())) {
    ++round_.candidate;
    round_.address = 0;
  }
  if (round_.candidate == candidates.size()) {
    if (running_.empty()) end_round();
    return;
  }
  // Open regions survive only a return to the same server, so no other is tried while that one may yet answer.
  if (plan_.last_server != 0 && round_.candidate > 0 && !running_.empty() &&
      candidates[running_.front().candidate].server_id == plan_.last_server)
    return;

  const Candidate& candidate = candidates[round_.candidate];
  const bool has_rivals = candidates.size() > 1 || candidate.addresses.size() > 1 || target_.needs_registry();
  const Attempt::Plan plan{.address = candidate.addresses[round_.address++],
                           .server_id = candidate.server_id,
                           .service = target_.service().empty() ? 0 : wire::service_hash(target_.service()),
                           .predecessor = plan_.predecessor,
                           .patience = has_rivals ? 2s * (1U << std::min(silent_rounds_, 4U)) : 30s,
                           .only_tcp = !target_.why_only_tcp.empty(),
                           .extra = target_.is_extra()};
  const auto entry = running_.emplace(running_.end());
  entry->candidate = round_.candidate;
  entry->dialer.emplace(network_, target_.name(), plan, plan_.deadline, [this, entry] { on_address(entry); });
  if (has_rivals) head_start_.set(Clock::now() + tcp_head_start);
}

void Dialer::on_address(std::list<Running>::iterator ended) {
  using Kind = Attempt::Failure::Kind;
  Attempt& attempt = ended->dialer->attempt();
  if (!attempt.failure()) return finish(std::move(attempt.link()));

  const auto& [kind, error] = *attempt.failure();
  last_failure_ = error;
  if (kind == Kind::refused) {
    round_.refused[ended->candidate] = true;
    round_.refusal = error;
  } else if (kind == Kind::local) {
    if (!round_.refusal) round_.refusal = error;
  } else {
    round_.hopeful[ended->candidate] = true;
    round_.met_silence |= kind == Kind::silent;
  }
  running_.erase(ended);
  start_next();
}

void Dialer::end_round() {
  bool hopeful = false;
  for (std::size_t index = 0; index < round_.candidates.size(); ++index)
    hopeful |= round_.hopeful[index] && !round_.refused[index];
  if (!hopeful) return finish(*round_.refusal);
  if (round_.refusal) last_failure_ = round_.refusal;
  if (round_.met_silence) ++silent_rounds_;
  try_again();
}

void Dialer::try_again() { pause_.set(target_.wait_for_server ? backoff_.next() : TimePoint()); }

}  // namespace longarm::detail
