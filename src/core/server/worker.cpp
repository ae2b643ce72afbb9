#include "server/worker.hpp"

#include "base/log.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

Worker::Worker(ServerState& state, SessionHost& server, const Budget& budget,
               const std::vector<TenantDomain>& tenant_domains)
    : reclaimer_(*state.reclaimer),
      policy_(state.policy()),
      calls_(loop_, state.options, budget, state.handlers, state.buffers, reclaimer_,
             [this, limit = state.options.payload_timeout](TimePoint now) {
               for (const auto& [id, session] : sessions_) session->expel_if_stalled(now, limit);
             }),
      context_{.server = server,
               .catalog = state.catalog,
               .tickets = state.offers_local() ? &state.tickets : nullptr,
               .host = local::host_identity(),
               .calls = calls_,
               .destroy = [this](std::uint64_t id) { sessions_.erase(id); },
               .visit =
                   [this, mailbox = loop_.mailbox()](std::uint64_t id, std::function<void(Session&)> step) {
                     mailbox->post([this, id, run = std::move(step)] {
                       if (const auto found = sessions_.find(id); found != sessions_.end()) run(*found->second);
                     });
                   }} {
  for (const TenantDomain& tenant_domain : tenant_domains)
    server_queues_.push_back(std::make_unique<ServerQueues>(loop_, tenant_domain, budget));
  // Replies that were given before a stop still reach their callers.
  thread_.emplace(loop_, "longarm-server", [this] {
    return std::any_of(sessions_.begin(), sessions_.end(), [](const auto& entry) { return entry.second->sending(); });
  });
}

Worker::~Worker() { stop(); }

void Worker::stop() {
  thread_.reset();
  loop_.close_mailbox();
  sessions_.clear();
}

void Worker::admit(AdmittedClient admission) {
  const std::uint64_t place = admission.hello.predecessor != 0 ? admission.hello.predecessor : admission.slot->id();
  const std::lock_guard lock(waiting_mutex_);
  AdmittedClient& waiting = waiting_[place];
  if (!waiting.request) loop_.mailbox()->post([this, place] { accept(take_waiting(place)); });
  std::swap(waiting, admission);
}

AdmittedClient Worker::take_waiting(std::uint64_t place) {
  const std::lock_guard lock(waiting_mutex_);
  return std::move(waiting_.extract(place).mapped());
}

void Worker::accept(AdmittedClient admission) {
  // First, so that none of its writes can land after the new connection's.
  sessions_.erase(admission.hello.predecessor);
  if (!admission.slot->take_up()) return;

  const std::shared_ptr<fabric::Device> device = admission.request->device();
  const std::shared_ptr<const Tenant> tenant = admission.credential.tenant =
      policy_->successor_of(admission.credential);
  const auto shared_queues = std::find_if(server_queues_.begin(), server_queues_.end(), [&](const auto& known) {
    return tenant && known->token() == tenant->name && &known->shared_queues().domain().root().device() == device.get();
  });
  if (shared_queues == server_queues_.end()) return;  // The token or the device has just been removed.
  Counters& counters = counters_of(tenant->name);
  const std::string peer = admission.request->peer_address().to_string();
  try {
    auto session = std::make_unique<Session>(context_, **shared_queues, counters, admission);
    sessions_.emplace(session->id(), std::move(session));
    log(LogLevel::debug, "client {} has connected through {}", peer, device->name());
  } catch (const Error& error) {
    log(LogLevel::warning, "cannot accept client {}: {}", peer, error.what());
    counters.add(&ServerCounters::refused_other);
    admission.answer.verdict = wire::Answer::Verdict::no_resources;
    admission.request->reject(admission.answer.encode());
  }
}

void Worker::disconnect(const std::vector<std::uint64_t>& session_ids) {
  if (!thread_) return;
  thread_->run([&] {
    for (const std::uint64_t id : session_ids) sessions_.erase(id);
  });
}

void Worker::start_disconnecting(const std::vector<std::uint64_t>& session_ids, std::shared_ptr<void> done) {
  loop_.mailbox()->post([this, session_ids, held = std::move(done)] {
    for (const std::uint64_t id : session_ids) sessions_.erase(id);
  });
}

Counters& Worker::counters_of(const std::string& token) {
  const std::lock_guard lock(counters_mutex_);
  return counters_[token];
}

void Worker::add_domain(const TenantDomain& tenant_domain, const Budget& budget) {
  if (thread_)
    thread_->run([&] { server_queues_.push_back(std::make_unique<ServerQueues>(loop_, tenant_domain, budget)); });
}

void Worker::drop_domain(const TenantDomain& tenant_domain) {
  loop_.mailbox()->post([this, removed = tenant_domain.domain, token = tenant_domain.token]() mutable {
    std::erase_if(server_queues_, [&](const auto& known) {
      if (&known->shared_queues().domain() != removed.get() || known->token() != token) return false;
      known->shared_queues().close_all("its device was removed");
      return true;
    });
    reclaimer_.drop(std::move(removed));  // The last reference deregisters every region.
  });
}

void Worker::follow(const std::shared_ptr<const Policy>& policy) {
  if (!thread_) return;
  thread_->run([&] {
    policy_ = policy;
    std::erase_if(sessions_, [&](const auto& entry) { return !entry.second->follow(*policy); });
  });
}

void Worker::drop_recent_buffers() {
  loop_.mailbox()->post([this] { calls_.recent_buffers.clear(); });
}

void Worker::describe(ServerStatus& status) const {
  const std::lock_guard lock(counters_mutex_);
  for (const auto& [token, counters] : counters_) {
    counters.add_to(status.counters);
    auto use = std::ranges::lower_bound(status.tokens, token, {}, &TokenUse::name);
    if (use == status.tokens.end() || use->name != token) use = status.tokens.insert(use, {token, {}});
    counters.add_to(use->counters);
  }
  status.call_input.used += calls_.quota.input_held();
}

}  // namespace longarm::detail
