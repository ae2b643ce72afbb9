#include "replica/service_watch.hpp"

#include "base/log.hpp"
#include "replica/pipeline.hpp"

namespace longarm::detail {

void ServiceWatch::start() {
  if (!lookup_) lookup_ = client_.async_services(name_, {.timeout = 10s});
}

bool ServiceWatch::collect() {
  if (!lookup_ || !lookup_->done()) return false;
  auto found = std::exchange(lookup_, std::nullopt)->result();
  if (found) {
    servers_ = found.value();
    std::erase_if(servers_, [&](const ServiceInfo& server) { return server.name != name_; });
  } else {
    log(LogLevel::debug, "cannot look up @{}: {}", name_, found.error().what());
  }
  return true;
}

void ServiceWatch::look_up_now() {
  collect();  // That one is old news.
  start();
  for (const TimePoint deadline = Clock::now() + 2s; !collect() && Clock::now() < deadline;) client_.wait(reader_nap);
}

}  // namespace longarm::detail
