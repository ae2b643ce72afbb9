#include "server/worker.hpp"

#include "base/log.hpp"

namespace longarm::detail {

Worker::Worker(ServerState& state, const Budget& budget, const std::vector<std::shared_ptr<memory::Domain>>& domains)
    : state_(state),
      handlers_(state.handlers),
      quota_(state.options.total_quota / budget.threads),
      recent_buffers_(state.buffers, budget.recent_bytes),
      stall_check_(loop_, [this] { expel_stalled(); }) {
  for (const auto& domain : domains) {
    lanes_.push_back(std::make_unique<ServerLane>(loop_, domain, budget.lane_size(domain->capabilities()),
                                                  budget.clients_per_thread()));
  }
  thread_.emplace(loop_, "longarm-server");
}

Worker::~Worker() {
  thread_.reset();
  loop_.close_mailbox();
  while (!line_.empty()) line_.pop_front();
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
                                 [&](const auto& known) { return &known->lane.domain().device() == device.get(); });
  if (lane == lanes_.end()) return;  // It has just been removed.
  const std::string peer = admission.request->peer_address().to_string();
  try {
    auto session = std::make_unique<Session>(*this, **lane, admission);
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

void Worker::cut_off_revoked() {
  thread_->run(
      [this] { std::erase_if(sessions_, [](const auto& entry) { return entry.second->has_revoked_region(); }); });
}

void Worker::drop_device(const memory::Domain& domain) {
  loop_.mailbox()->post([this, serial = domain.serial()] {
    std::erase_if(lanes_, [&](const auto& known) {
      if (known->lane.domain().serial() != serial) return false;
      known->lane.close_all("its device was removed");
      return true;
    });
  });
}

void Worker::drop_recent_buffers() {
  loop_.mailbox()->post([this] { recent_buffers_.clear(); });
}

void Worker::describe(ServerStatus& status) const {
  counters_.add_to(status.counters);
  status.call_input.used += held_.load(std::memory_order_relaxed);
}

void Worker::answered(CallState& call) {
  if (call.queue != nullptr) return call.queue->answered(call);
  call.input = call.output = {};
  refund(std::exchange(call.charge, {}));
}

bool Worker::charge(CallQueue& queue, std::uint64_t bytes, bool may_pass) {
  const std::uint64_t held = held_.load(std::memory_order_relaxed);
  const bool has_turn = may_pass || line_.empty() || &line_.front() == &queue;
  if (has_turn && output_held_ <= quota_ && (bytes == 0 || fits_quota(held, bytes, quota_))) {
    held_.store(held + bytes, std::memory_order_relaxed);
    leave_line(queue);
    return true;
  }
  if (line_.empty()) stall_check_.set_no_later_than(Clock::now() + stall_check_period());
  if (!queue.linked()) line_.push_back(queue);
  return false;
}

void Worker::refund(const Charge& charge) {
  held_.store(held_.load(std::memory_order_relaxed) - charge.input, std::memory_order_relaxed);
  output_held_ -= charge.output;
  call_next_in_line();
}

void Worker::leave_line(CallQueue& queue) {
  if (!queue.linked()) return;
  queue.unlink();
  call_next_in_line();
}

void Worker::call_next_in_line() {
  if (!line_.empty()) line_.front().session().schedule();
}

void Worker::expel_stalled() {
  if (line_.empty()) return;
  const TimePoint now = Clock::now();
  for (const auto& [id, session] : sessions_) session->expel_if_stalled(now);
  stall_check_.set(now + stall_check_period());
}

Duration Worker::stall_check_period() const {
  return std::clamp<Duration>(state_.options.payload_timeout / 8, 10ms, 1s);
}

}  // namespace longarm::detail
