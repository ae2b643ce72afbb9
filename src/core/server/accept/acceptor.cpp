#include "server/accept/acceptor.hpp"

#include <unistd.h>
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"

namespace longarm::detail {

using Verdict = wire::Answer::Verdict;

namespace {

std::string describe_bad_hello(ConstBytes data) {
  const std::optional<std::uint8_t> version = wire::peer_version(data);
  if (!version || version == wire::wire_version) return "it isn't Longarm";
  return fmt::format("it speaks wire version {}, but this server speaks {}; run one release on both", *version,
                     wire::wire_version);
}

}  // namespace

Acceptor::Acceptor(ServerState& state)
    : state_(state),
      authenticator_(state.id),
      listeners_(loop_, state.options, state.policy()->needs_token(),
                 {.on_request = [this](auto request, memory::Domain& domain) { answer(std::move(request), domain); },
                  .on_removed = [this](const memory::Domain& domain) { drop_device(domain); },
                  .on_added = [this](const auto& domain) { add_device(domain); },
                  .find_key = [this](const auto& identity) { return find_key(identity); }}),
      sweep_(loop_, [this] { sweep_buffers(); }) {
  devices_ = listeners_.domains();
  // Regions come first: the queues are sized by the locked memory that they leave.
  add_domains(state.policy());
  std::vector<std::shared_ptr<memory::Domain>> domains;
  domains.reserve(tenant_domains_.size());
  for (const TenantDomain& tenant_domain : tenant_domains_) domains.push_back(tenant_domain.domain);
  budget_ = Budget::plan(state.options, domains);
  state_.clients.open(budget_);
  if (state_.offers_local()) local_listener_.emplace(loop_, state.tickets, state.catalog.status_page());
  while (workers_.size() < budget_.threads)
    workers_.push_back(std::make_unique<Worker>(state_, static_cast<SessionHost&>(*this), budget_, tenant_domains_));
}

Acceptor::~Acceptor() { stop_other_threads(); }

void Acceptor::open() {
  sweep_buffers();
  thread_.emplace(loop_, "longarm-accept");
  thread_->run([this] { running_.emplace(state_.catalog.status_page()); });
}

void Acceptor::add_device(const std::shared_ptr<memory::Domain>& domain) {
  budget_.check_device(*domain);
  const std::lock_guard lock(domains_mutex_);
  devices_.push_back(domain);
  add_domains(state_.policy());
}

void Acceptor::drop_device(const memory::Domain& domain) {
  const std::lock_guard lock(domains_mutex_);
  std::erase_if(devices_, [&](const auto& known) { return known.get() == &domain; });
  drop_domains([&](const TenantDomain& tenant_domain) { return &tenant_domain.domain->root() == &domain; });
}

void Acceptor::add_domains(const std::shared_ptr<const Policy>& policy) {
  const std::size_t known = tenant_domains_.size();
  for (const auto& device : devices_) {
    for (const auto& entry : policy->tenants()) {
      const std::string& token = entry.first;
      const auto is_its = [&](const TenantDomain& tenant_domain) {
        return tenant_domain.token == token && &tenant_domain.domain->root() == device.get();
      };
      if (std::ranges::any_of(tenant_domains_, is_its)) continue;
      tenant_domains_.push_back({token, token.empty() ? device : std::make_shared<memory::Domain>(device)});
    }
  }
  state_.catalog.attach(tenant_domains_, policy);
  for (const TenantDomain& tenant_domain : std::span(tenant_domains_).subspan(known)) {
    for (const auto& worker : workers_) worker->add_domain(tenant_domain, budget_);
  }
}

void Acceptor::drop_domains(const std::function<bool(const TenantDomain&)>& unwanted) {
  std::erase_if(tenant_domains_, [&](const TenantDomain& tenant_domain) {
    if (!unwanted(tenant_domain)) return false;
    for (const auto& worker : workers_) worker->drop_domain(tenant_domain);
    return true;
  });
}

// All that can fail comes before any client is cut off, and queue pairs go before the keys that they know.
void Acceptor::change_policy(const std::shared_ptr<const Policy>& policy) {
  if (!policy->needs_token() && listeners_.is_beyond_loopback() && !state_.options.allow_anyone) {
    fail(Errc::invalid_argument, "with no token left, anyone could connect; keep one, or start with --allow-anyone");
  }
  check_encrypt(*state_.options.encrypt, *state_.options.transport, policy->needs_token());
  const std::lock_guard lock(domains_mutex_);
  const std::shared_ptr<const Policy> earlier = state_.policy();
  const auto drop_all_beyond = [&](const Policy& kept, const Policy& other) {
    drop_domains([&](const TenantDomain& tenant_domain) { return !kept.tenant(tenant_domain.token); });
    state_.catalog.withdraw_excess(other);
  };
  try {
    add_domains(policy);
  } catch (const std::exception&) {
    state_.catalog.attach(tenant_domains_, earlier);
    drop_all_beyond(*earlier, *policy);
    throw;
  }
  for (const auto& worker : workers_) worker->follow(policy);
  state_.set_policy(policy);
  drop_all_beyond(*policy, *earlier);
}

void Acceptor::sweep_buffers() {
  sweep_.set(Clock::now() + 30s);
  state_.buffers->sweep();
  for (const auto& worker : workers_) worker->drop_recent_buffers();
}

void Acceptor::disconnect(const std::vector<std::uint64_t>& session_ids) const {
  if (session_ids.empty()) return;
  for (const auto& worker : workers_) worker->disconnect(session_ids);
}

void Acceptor::start_disconnecting(const std::vector<std::uint64_t>& session_ids, std::shared_ptr<void> done) {
  for (const auto& worker : workers_) worker->start_disconnecting(session_ids, done);
}

void Acceptor::run_in_background(std::function<void()> job) { helpers_.run(std::move(job)); }

wire::LinksReply Acceptor::links() {
  const std::lock_guard lock(links_mutex_);
  if (const TimePoint now = Clock::now(); now >= links_expire_) {
    links_ = {budget_.threads, listeners_.advertised()};
    links_expire_ = now + 1s;  // Listing the host's addresses is too slow to do for each client.
  }
  return links_;
}

bool Acceptor::owns_this_thread() const {
  return LoopThread::current() == &loop_ ||
         std::ranges::any_of(workers_, [](const auto& worker) { return worker->is_this_thread(); });
}

void Acceptor::stop_other_threads() {
  if (thread_ && LoopThread::current() != &loop_) {
    thread_->run([this] { running_.reset(); });
    thread_.reset();
  }
  for (const auto& worker : workers_) {
    if (!worker->is_this_thread()) worker->stop();
  }
}

void Acceptor::answer(std::unique_ptr<fabric::ConnectRequest> request, memory::Domain& domain) {
  AdmittedClient admission{.request = std::move(request), .hello{}, .answer{}, .slot{}};
  wire::Answer& answer = admission.answer;
  answer.server_id = state_.id;
  answer.autonomous = domain.capabilities().autonomous;
  try {
    admission.hello = wire::Hello::decode(admission.request->data());
    judge(admission, domain);
  } catch (const Error& error) {
    answer.verdict = error.errc() == Errc::protocol ? Verdict::wrong_version : Verdict::no_resources;
  }
  if (const auto& secret = admission.credential.secret) answer.proof = secret->prove(answer, admission.hello);
  if (answer.verdict == Verdict::welcome) {
    Worker& worker = *workers_[admission.slot->thread()];
    return worker.admit(std::move(admission));
  }
  note_refusal(admission);
  admission.request->reject(answer.encode());
}

std::optional<fabric::PresharedKey::Key> Acceptor::find_key(const fabric::PresharedKey::Identity& identity) const {
  const Credential found =
      state_.policy()->find([&](const wire::Secret& secret) { return secret.has_identity(identity); });
  return found.secret ? std::optional(found.secret->tls_key()) : std::nullopt;
}

void Acceptor::judge(AdmittedClient& admission, const memory::Domain& domain) {
  wire::Answer& answer = admission.answer;
  const fabric::Capabilities& device = domain.capabilities();
  const ConstBytes key_identity = admission.request->key_identity();
  admission.credential = authenticator_.judge(*state_.policy(), admission.hello, answer, Clock::now(), key_identity);
  const bool same_host = is_this_host(admission.request->peer_address());
  const bool is_plain_tcp = key_identity.empty() && !(device.autonomous && admission.hello.autonomous);
  if (admission.credential.secret && is_plain_tcp && wire::wants_encryption(*state_.options.encrypt, same_host)) {
    answer.verdict = Verdict::needs_encryption;
    answer.value = 0;
  }
  if (answer.verdict == Verdict::welcome && !admission.credential.secret && !state_.options.allow_anyone) {
    const std::optional<uid_t> user = admission.request->peer_user();
    if (user != geteuid() && user != 0U) {
      answer.verdict = Verdict::other_user;
      answer.value = geteuid();
    }
  }
  if (answer.verdict == Verdict::welcome) agree_depths(admission.hello, device, answer);
  if (answer.verdict != Verdict::welcome) return;

  admission.send_slots = static_cast<std::uint32_t>(std::min<std::uint64_t>(Budget::send_slots, device.max_qp_wr));
  admission.slot = state_.clients.slot(admission.hello.predecessor,
                                       {.peer = admission.request->peer_address().to_string(),
                                        .transport = domain.transport(),
                                        .device = domain.name(),
                                        .fallback_reason{},
                                        .connected = true,
                                        .read_depth = answer.read_depth,
                                        .server_read_depth = answer.server_read_depth,
                                        .queue_depth = admission.send_slots,
                                        .credits = wire::initial_credits,
                                        .max_payload = state_.options.max_payload,
                                        .server_id = state_.id,
                                        .token = admission.credential.tenant->name,
                                        .encrypted = !key_identity.empty(),
                                        .same_host = same_host},
                                       admission.hello.extra);
  if (!admission.slot) {
    answer.verdict = Verdict::full;
    answer.value = budget_.max_clients;
    return;
  }
  answer.connection_id = admission.slot->id();
  answer.value = state_.options.max_payload;
  answer.service = wire::service_hash(state_.options.name);
  answer.has_rdma = listeners_.has_rdma_at(admission.request->local_address());
}

void Acceptor::agree_depths(const wire::Hello& hello, const fabric::Capabilities& device, wire::Answer& answer) const {
  const auto depth_within = [](std::initializer_list<std::uint64_t> bounds) {
    return static_cast<std::uint32_t>(std::bit_floor(std::max<std::uint64_t>(1, std::min(bounds))));
  };
  const std::optional<unsigned> chosen = state_.options.read_depth;
  const std::uint32_t most =
      depth_within({device.max_qp_rd_atom, std::bit_ceil(chosen.value_or(wire::max_read_depth))});
  if (hello.depth_explicit && hello.read_depth > most) {
    answer.verdict = Verdict::depth;
    answer.value = most;
    return;
  }
  // Unless someone asks for more, a full server stays within what the whole device serves.
  const std::uint64_t share = chosen || hello.depth_explicit ? most : device.max_res_rd_atom / budget_.max_clients;
  answer.read_depth = depth_within({hello.read_depth, most, share});
  answer.server_read_depth = depth_within({hello.served_depth, device.max_qp_init_rd_atom, Budget::send_slots / 2});
}

void Acceptor::note_refusal(const AdmittedClient& admission) {
  const auto note = [&](std::uint64_t ServerCounters::*counter, std::string_view reason) {
    counters_.add(counter);
    const std::shared_ptr<const Tenant>& tenant = admission.credential.tenant;
    log(LogLevel::warning, "refused {}{}: {}", admission.request->peer_address().to_string(),
        tenant && !tenant->has_every_right() ? " with token " + quote(tenant->name) : "", reason);
  };
  switch (admission.answer.verdict) {
    case Verdict::welcome:
    case Verdict::challenge:
    case Verdict::needs_encryption:
      return;
    case Verdict::full:
      if (admission.hello.extra) return;
      return note(&ServerCounters::refused_full, "server full; raise max_clients");
    case Verdict::needs_token:
      return note(&ServerCounters::refused_unauthenticated, "it has no token");
    case Verdict::has_no_token:
      return note(&ServerCounters::refused_unauthenticated, "it has a token, and this server has none");
    case Verdict::bad_proof:
      return note(&ServerCounters::refused_unauthenticated,
                  "its token is not one of this server's, or its proof was used before");
    case Verdict::depth:
      return note(&ServerCounters::refused_other, "it insists on a higher read depth than this server gives");
    case Verdict::wrong_version:
      return note(&ServerCounters::refused_other, describe_bad_hello(admission.request->data()));
    case Verdict::other_user:
      return note(&ServerCounters::refused_unauthenticated,
                  "it isn't known to be this user's; to let others in, use a token or --allow-anyone");
    case Verdict::no_resources:
      return note(&ServerCounters::refused_other, "the server is out of resources");
  }
}

void Acceptor::describe(ServerStatus& status) const {
  status.uptime = std::chrono::duration_cast<Duration>(Clock::now() - started_);
  state_.clients.describe(status);
  counters_.add_to(status.counters);
  listeners_.describe(status);
  for (const auto& worker : workers_) worker->describe(status);
}

}  // namespace longarm::detail
