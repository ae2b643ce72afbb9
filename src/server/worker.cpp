#include "server/worker.hpp"

#include "base/log.hpp"
#include "local/socket.hpp"

namespace longarm::detail {

Worker::Worker(ServerState& state, Neighbours& server, const Budget& budget,
               const std::vector<std::shared_ptr<memory::Domain>>& domains)
    : reclaimer_(*state.reclaimer),
      calls_(loop_, state.options, budget, state.handlers, state.buffers, reclaimer_, counters_,
             [this, limit = state.options.payload_timeout](TimePoint now) {
               for (const auto& [id, session] : sessions_) session->expel_if_stalled(now, limit);
             }),
      context_{.server = server,
               .catalog = state.catalog,
               .tickets = state.offers_local() ? &state.tickets : nullptr,
               .host = local::host_identity(),
               .counters = counters_,
               .calls = calls_,
               .destroy = [this](std::uint64_t id) { sessions_.erase(id); },
               .visit =
                   [this, mailbox = loop_.mailbox()](std::uint64_t id, std::function<void(Session&)> step) {
                     mailbox->post([this, id, run = std::move(step)] {
                       if (const auto found = sessions_.find(id); found != sessions_.end()) run(*found->second);
                     });
                   }} {
  for (const auto& domain : domains) lanes_.push_back(std::make_unique<ServerLane>(loop_, domain, budget));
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

void Worker::admit(Admission admission) {
  const std::uint64_t place = admission.hello.predecessor != 0 ? admission.hello.predecessor : admission.slot->id();
  const std::lock_guard lock(waiting_mutex_);
  Admission& waiting = waiting_[place];
  if (!waiting.request) loop_.mailbox()->post([this, place] { accept(take_waiting(place)); });
  std::swap(waiting, admission);
}

Admission Worker::take_waiting(std::uint64_t place) {
  const std::lock_guard lock(waiting_mutex_);
  return std::move(waiting_.extract(place).mapped());
}

void Worker::accept(Admission admission) {
  // First, so that none of its writes can land after the new connection's.
  sessions_.erase(admission.hello.predecessor);
  if (!admission.slot->take_up()) return;

  const std::shared_ptr<fabric::Device> device = admission.request->device();
  const auto lane = std::find_if(lanes_.begin(), lanes_.end(),
                                 [&](const auto& known) { return &known->lane().domain().device() == device.get(); });
  if (lane == lanes_.end()) return;  // It has just been removed.
  const std::string peer = admission.request->peer_address().to_string();
  try {
    auto session = std::make_unique<Session>(context_, **lane, admission);
    sessions_.emplace(session->id(), std::move(session));
    counters_.add(&ServerCounters::connections_accepted);
    log(LogLevel::debug, "client {} has connected through {}", peer, device->name());
  } catch (const Error& error) {
    log(LogLevel::warning, "cannot accept client {}: {}", peer, error.what());
    counters_.add(&ServerCounters::refused_other);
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

void Worker::add_device(const std::shared_ptr<memory::Domain>& domain, const Budget& budget) {
  if (thread_) thread_->run([&] { lanes_.push_back(std::make_unique<ServerLane>(loop_, domain, budget)); });
}

void Worker::drop_device(const memory::Domain& domain) {
  loop_.mailbox()->post([this, removed = domain.shared_from_this()]() mutable {
    std::erase_if(lanes_, [&](const auto& known) {
      if (&known->lane().domain() != removed.get()) return false;
      known->lane().close_all("its device was removed");
      return true;
    });
    reclaimer_.drop(std::move(removed));  // The last reference deregisters every region.
  });
}

void Worker::drop_recent_buffers() {
  loop_.mailbox()->post([this] { calls_.recent_buffers.clear(); });
}

void Worker::describe(ServerStatus& status) const {
  counters_.add_to(status.counters);
  status.call_input.used += calls_.quota.input_held();
}

}  // namespace longarm::detail
