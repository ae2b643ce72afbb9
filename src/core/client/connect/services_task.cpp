#include "client/connect/services_task.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "wire/messages.hpp"

namespace longarm::detail {

ServicesTask::ServicesTask(Scheduler& scheduler, Network& network, std::string_view prefix,
                           const ServiceOptions& options)
    : Task(scheduler),
      helpers_(network.context().helpers()),
      registry_(network.registry()),
      prefix_(prefix),
      wanted_(options.wait_for),
      certain_(options.certain),
      timeout_(options.timeout.value_or(network.options().timeout)),
      deadline_(scheduler.loop(),
                [this] {
                  fail(make_error(Errc::timed_out, "timed out after {} waiting for {}: {}", format_duration(timeout_),
                                  goal(), last_seen_));
                }),
      pause_(scheduler.loop(), [this] { look(); }) {
  deadline_.set(deadline_after(started_, timeout_));
  scheduler.loose_tasks().push_back(*this);
}

std::string ServicesTask::goal() const {
  const std::string servers =
      wanted_ == 0 ? "the servers" : fmt::format("{} server{}", wanted_, wanted_ == 1 ? "" : "s");
  return fmt::format("{}{} in {}", servers, prefix_.empty() ? "" : " named " + quote(prefix_ + "*"),
                     printable(registry_->location()));
}

void ServicesTask::look() {
  try {
    job_.start(
        helpers_, scheduler().loop(),
        [registry = registry_, prefix = prefix_, certain = certain_] { return registry->list(prefix, certain); },
        [this](Result<std::vector<ServiceInfo>> listing) { on_listing(std::move(listing)); });
  } catch (const Error& why) {
    fail(why);
  }
}

void ServicesTask::on_listing(Result<std::vector<ServiceInfo>> listing) {
  if (listing) {
    found_ = listing.value();
    if (!prefix_.starts_with(wire::reserved_prefix)) {
      std::erase_if(found_, [](const ServiceInfo& entry) { return entry.name.starts_with(wire::reserved_prefix); });
    }
    if (found_.size() >= wanted_) return end();
    last_seen_ = fmt::format("found {}", found_.size());
  } else {
    if (wanted_ == 0) return fail(listing.error());
    last_seen_ = listing.error().what();
  }
  if (Clock::now() - started_ >= 1s && !std::exchange(said_so_, true))
    log(LogLevel::info, "waiting for {}: {}", goal(), last_seen_);
  pause_.set(backoff_.next());
}

void ServicesTask::on_end() {
  deadline_.cancel();
  pause_.cancel();
  job_.cancel();
}

}  // namespace longarm::detail
