#include "client/connect/address_dialer.hpp"

#include "base/log.hpp"

namespace longarm::detail {

namespace {

bool may_try_rdma(const ClientOptions& options, const Attempt::Plan& plan) {
  return !plan.only_tcp && options.transport != Transport::tcp && options.encrypt != Encrypt::always;
}

}  // namespace

AddressDialer::AddressDialer(Network& network, std::string target_name, const Attempt::Plan& plan, TimePoint deadline,
                             std::function<void()> on_done)
    : network_(network),
      target_name_(std::move(target_name)),
      plan_(plan),
      deadline_(deadline),
      on_done_(std::move(on_done)),
      may_fall_back_(may_try_rdma(network.options(), plan) && network.options().transport != Transport::rdma) {
  start_attempt(may_try_rdma(network.options(), plan) ? Transport::rdma : Transport::tcp);
}

void AddressDialer::start_attempt(Transport transport) {
  Attempt::Plan plan = plan_;
  plan.transport = transport;
  if (transport == Transport::rdma && may_fall_back_) {
    // A host with no device never answers RoCE. One whose backlog was full answers the retry, 4.6 s later.
    plan.patience = std::clamp<Clock::duration>((deadline_ - Clock::now()) / 3, 200ms, rdma_confirmed_ ? 10s : 2s);
  }
  attempt_.reset();
  attempt_ = std::make_unique<Attempt>(network_, plan, [this] { on_attempt(); });
}

void AddressDialer::on_attempt() {
  if (const std::optional<Attempt::Failure>& failure = attempt_->failure()) {
    log(LogLevel::debug, "no connection to {} yet: {}", target_name_, failure->error.what());
    if (falls_back(*failure)) return start_attempt(Transport::tcp);
  } else if (!trying_rdma() && may_fall_back_) {
    Established& link = attempt_->link();
    if (link.answer.has_rdma && rdma_chances_ > 0) {
      // The server was still starting, or busy, when rdma was tried.
      rdma_confirmed_ = true;
      plan_.predecessor = link.answer.connection_id;
      return start_attempt(Transport::rdma);
    }
    explain_fallback(link);
  } else if (network_.options().encrypt == Encrypt::always && network_.options().transport != Transport::tcp) {
    attempt_->link().info.fallback_reason = "encrypt is always";
  }
  std::exchange(on_done_, nullptr)();
}

bool AddressDialer::falls_back(const Attempt::Failure& failure) {
  using Kind = Attempt::Failure::Kind;
  const Errc code = failure.error.errc();
  if (!trying_rdma() || !may_fall_back_ || failure.kind == Kind::refused || code == Errc::device_limit) return false;
  fallback_reason_ = failure.error.what();
  is_fault_ = code != Errc::no_device;
  rdma_unusable_here_ = failure.kind == Kind::local;
  const bool hopeless = rdma_unusable_here_ || (failure.kind == Kind::silent && rdma_confirmed_);
  rdma_chances_ = hopeless ? 0 : rdma_chances_ - 1;
  return true;
}

void AddressDialer::explain_fallback(Established& link) {
  if (!link.answer.has_rdma && !rdma_unusable_here_)
    fallback_reason_ = "the server has no RDMA listener at " + link.info.peer;
  link.info.fallback_reason = fallback_reason_;
  log(link.answer.has_rdma && is_fault_ ? LogLevel::warning : LogLevel::debug, "using tcp for {}: {}", target_name_,
      fallback_reason_);
}

}  // namespace longarm::detail
