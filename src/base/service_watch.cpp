#include "base/service_watch.hpp"

#include "base/clock.hpp"
#include "base/log.hpp"

namespace longarm {

void ServiceWatch::start(const Waker& waker, Duration timeout) {
  if (!lookup_.started()) lookup_.start(client_.async_services(name_, {.timeout = timeout}), waker);
}

bool ServiceWatch::collect() {
  if (!lookup_.ended()) return false;
  failure_.reset();
  try {
    servers_ = lookup_.take();
    std::erase_if(servers_, [&](const ServiceInfo& server) { return server.name != name_; });
  } catch (const Error& error) {
    failure_ = error;
    log(LogLevel::debug, "cannot look up @{}: {}", name_, error.what());
  }
  return true;
}

void ServiceWatch::look_up_now() {
  collect();  // A look-up that has ended may be old, and would keep a new one from starting.
  start();
  for (const TimePoint deadline = Clock::now() + patience; !collect() && Clock::now() < deadline;) client_.wait(50ms);
}

}  // namespace longarm
