#include "registry/renewer.hpp"

#include <utility>

#include "base/helper_threads.hpp"
#include "base/log.hpp"
#include "registry/entry.hpp"

namespace longarm::registry {

Renewer::Renewer(std::string service, std::function<void()> renew)
    : service_(std::move(service)),
      renew_(std::move(renew)),
      thread_(start_thread("longarm-renew", [this] { run(); })) {}

Renewer::~Renewer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  woken_.notify_one();
  thread_.join();
}

void Renewer::run() {
  bool failing = false;
  std::unique_lock lock(mutex_);
  while (!woken_.wait_for(lock, renewal_interval, [&] { return stopping_; })) {
    lock.unlock();
    try {
      renew_();
      if (std::exchange(failing, false)) log(LogLevel::info, "service {} is registered again", service_);
    } catch (const std::exception& error) {
      if (!std::exchange(failing, true)) {
        log(LogLevel::warning, "cannot keep service {} registered, and will keep trying: {}", service_, error.what());
      }
    }
    lock.lock();
  }
}

}  // namespace longarm::registry
