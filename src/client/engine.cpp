#include "client/engine.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"
#include "client/connect/peer.hpp"

namespace longarm::detail {
namespace {

ClientOptions checked(ClientOptions options) {
  check_at_least("read_depth", options.read_depth, 1);
  check_at_least("queue_depth", options.queue_depth, 1 + fabric::batch_overhead);
  check_at_least("max_keys", options.max_keys, 1);
  options.transport = effective_transport(options.transport);
  options.token = effective_token(options.token);
  return options;
}

}  // namespace

Engine::Engine(std::shared_ptr<ContextCore> context, ClientOptions options)
    : context_(std::move(context)), options_(checked(std::move(options))), pins_(*context_) {
  if (!options_.token.empty()) secret_ = std::make_unique<wire::Secret>(options_.token);
}

// Only detached tasks are left, and the connections that they hold.
Engine::~Engine() {
  ++depth_;
  const Error dropped(Errc::cancelled, "the client was dropped");
  for (Peer& peer : peers_) peer.shut_down(dropped);
  for (Task& task : loose_tasks_) task.fail(dropped);
  while (!ready_.empty()) destroy(ready_.front());
}

const std::shared_ptr<registry::Registry>& Engine::registry() {
  if (!registry_) registry_ = registry::open(options_.registry);
  return registry_;
}

fabric::ConnectionManager& Engine::manager(Transport transport) {
  auto board = managers_.find(transport);
  if (board == managers_.end()) {
    // A fault is only logged: the attempts that it concerns end by their own deadlines.
    const link::ManagerWatch::OnDevice tell = std::bind_front(&Engine::on_device, this);
    board =
        managers_.try_emplace(transport, loop_, context_->fabric(transport), options_.network, tell, log_fault).first;
  }
  return board->second.manager();
}

DeviceQueues& Engine::queues(Transport transport, const std::shared_ptr<fabric::Device>& device) {
  for (const auto& queues : devices_) {
    if (&queues->lane.domain().device() == device.get()) return *queues;
  }
  return *devices_.emplace_back(
      std::make_unique<DeviceQueues>(loop_, context_->domain(transport, device), options_.max_keys));
}

void Engine::on_device(const fabric::Device& device, fabric::DeviceEvent event) {
  context_->note(device, event);
  if (event != fabric::DeviceEvent::removed) return;
  const auto on_device = [&](const auto& queues) { return &queues->lane.domain().device() == &device; };
  if (const auto found = std::find_if(devices_.begin(), devices_.end(), on_device); found != devices_.end()) {
    (*found)->lane.close_all(fmt::format("device {} was removed", device.name()));
    std::erase_if(devices_, on_device);
  }
}

void Task::fail(const Error& why) {
  error = why;
  end();
}

void Engine::watch(Task& task, Callback&& callback, bool detached) {
  task.callback_ = std::move(callback);
  task.detached_ = detached;
  if (!task.ended()) return;
  task.unlink();
  ended(task);
  kick();
}

// Tasks that end meanwhile wait for the next round, so that callbacks that start one another can't hold the thread.
std::size_t Engine::deliver() {
  const std::uint64_t round = round_++;
  std::size_t count = 0;
  while (!ready_.empty() && ready_.front().round_ <= round) {
    Task& task = ready_.pop_front();
    Callback callback = std::move(task.callback_);
    Pending owner = std::exchange(task.detached_, false) ? Pending(shared_from_this(), &task) : Pending();
    if (!callback) continue;
    ++count;
    callback(owner);
  }
  return count;
}

void Engine::pump() noexcept {
  ++depth_;
  for (std::size_t index = 0; index < devices_.size(); ++index) devices_[index]->lane.pump();
  try {
    if (fd_in_use_ && !(ready_.empty() && loop_.prepare_to_sleep())) loop_.wake();
  } catch (const Error& error) {
    log_fault(error);
    loop_.wake();
  }
  --depth_;
}

void Engine::log_fault(const std::exception& error) noexcept { log(LogLevel::error, "{}", error.what()); }

void Engine::poll_quietly() noexcept {
  const Busy busy(*this);
  try {
    loop_.poll();
  } catch (const std::exception& error) {
    log_fault(error);
  }
}

std::size_t Engine::poll() {
  const Busy busy(*this);
  // A program that spins on this pays for a system call only now and then.
  if (const TimePoint now = Clock::now(); fd_in_use_ || now - last_full_poll_ > 50us) {
    last_full_poll_ = now;
    loop_.poll();
  } else {
    loop_.turn(now);
  }
  return deliver();
}

std::size_t Engine::wait(Duration timeout) {
  const Busy busy(*this);
  const TimePoint limit = deadline_after(Clock::now(), timeout);
  const std::uint64_t ended_before = tasks_ended_;
  do {
    loop_.turn(ready_.empty() ? limit : TimePoint());
  } while (ready_.empty() && tasks_ended_ == ended_before && Clock::now() < limit);
  return deliver();
}

int Engine::fd() {
  fd_in_use_ = true;
  kick();
  return loop_.fd();
}

}  // namespace longarm::detail
