#include "cli/serve/requests.hpp"

#include "base/log.hpp"

namespace longarm::cli {

HeldSignals::HeldSignals() {
  sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals_, signal);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
}

HeldSignals::~HeldSignals() {
  if (std::uncaught_exceptions() > 0) pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

Requests::Requests(const HeldSignals& signals, std::function<int()> stop)
    : stop_at_once_(std::move(stop)), thread_([this, set = signals.set()] { listen(set); }) {}

Requests::~Requests() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  pthread_kill(thread_.native_handle(), SIGHUP);
}

bool Requests::wait(const std::function<bool()>& work) {
  std::unique_lock lock(mutex_);
  loading_ = false;
  for (bool has_more = true; has_more && !reload_ && !stop_; lock.lock()) {
    lock.unlock();
    has_more = work();
  }
  changed_.wait(lock, [this] { return reload_ || stop_; });
  reload_ = false;
  loading_ = !stop_;
  return loading_;
}

void Requests::listen(const sigset_t& signals) {
  for (int signal = 0; sigwait(&signals, &signal) == 0;) {
    const std::lock_guard lock(mutex_);
    if (closing_) return;
    (signal == SIGHUP ? reload_ : stop_) = true;
    changed_.notify_one();
    if (signal == SIGHUP) continue;
    log(LogLevel::info, "stopping on {}", signal == SIGINT ? "SIGINT" : "SIGTERM");
    if (loading_) {
      const int status = stop_at_once_();
      flush_log();
      std::_Exit(status);
    }
  }
}

}  // namespace longarm::cli
