#include "client/connect/services_task.hpp"

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm::detail {

ServicesTask::ServicesTask(Scheduler& scheduler, Network& network, std::string_view prefix,
                           const ServiceOptions& options)
    : Task(scheduler),
      options_(options),
      location_(network.registry_location()),
      query_{.prefix = std::string(prefix), .exact = options.exact, .certain = options.certain},
      timeout_(options.timeout.value_or(network.options().timeout)),
      deadline_(scheduler.loop(),
                [this] {
                  fail(make_error(Errc::timed_out, "timed out after {} waiting for {}: {}", format_duration(timeout_),
                                  goal(), last_seen_));
                }),
      pause_(scheduler.loop(), [this] { look(); }),
      notice_(scheduler.loop(), [this] { log(LogLevel::info, "waiting for {}: {}", goal(), last_seen_); }),
      lookup_(network, [this](Result<std::vector<ServiceInfo>> listing) { on_listing(std::move(listing)); }) {
  deadline_.set(deadline_after(Clock::now(), timeout_));
  if (options.wait_for > 0) notice_.set(Clock::now() + 1s);
  scheduler.loose_tasks().push_back(*this);
}

std::string ServicesTask::goal() const {
  const std::size_t count = options_.wait_for;
  const std::string servers = count > 0             ? fmt::format("{} server{}", count, count == 1 ? "" : "s")
                              : options_.other_than ? "a change in the servers"
                                                    : "the servers";
  return fmt::format("{}{} in {}", servers,
                     query_.prefix.empty() ? "" : " named " + quote(query_.prefix + (query_.exact ? "" : "*")),
                     location_);
}

void ServicesTask::look() {
  try {
    lookup_.start(query_);
  } catch (const Error& why) {
    fail(why);
  }
}

void ServicesTask::on_listing(Result<std::vector<ServiceInfo>> listing) {
  if (listing) {
    query_.known = listing.value();
    if (query_.known->size() >= options_.wait_for && query_.known != options_.other_than) return end();
    last_seen_ = fmt::format("found {}", query_.known->size());
    if (lookup_.waits_for_changes()) return look();
  } else {
    const bool waits = options_.wait_for > 0 || options_.other_than;
    if (!waits || listing.error().origin() == Origin::caller) return fail(listing.error());
    query_.known.reset();
    last_seen_ = listing.error().what();
  }
  pause_.set(options_.other_than ? backoff_.next(500ms) : backoff_.next());
}

void ServicesTask::on_end() {
  deadline_.cancel();
  pause_.cancel();
  notice_.cancel();
  lookup_.cancel();
}

}  // namespace longarm::detail
