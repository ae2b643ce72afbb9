#include "store/job.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace longarm::store {

namespace {

/// A GPU's stream gets the client's whole timeout, and not just a server's.
bool is_stream_busy(const Error& error) { return error.origin() == Origin::caller && error.errc() == Errc::timed_out; }

}  // namespace

Operation<void> Job::run() {
  Membership& membership = core.membership;
  if (membership.is_closed()) fail(Errc::closed, "this store has been closed");
  if (membership.has_old_list() || (writes_ && membership.servers().empty())) co_await membership.refresh_list();
  Operation<void> upkeep = membership.needs_upkeep() ? membership.keep_up() : Operation<void>();

  Duration waited{};
  for (unsigned round = 0;; ++round) {
    if (membership.is_closed()) fail(Errc::cancelled, "the store was closed");
    if (membership.servers().empty()) {
      if (!writes_ || std::ranges::count(done, false) == 0) break;
      obstacle = membership.obstacle();
      give_up();
    }
    const TimePoint began = coarse_now();
    std::vector<Part> parts = split_by_server();
    for (Part& part : parts) part.sending = send_part(part);
    for (Part& part : parts) co_await part.sending;
    if (std::ranges::count(done, false) == 0) break;

    if (!obstacle) continue;  // Keys have missed, and other servers may have them.
    if (!writes_ && !is_stream_busy(*obstacle) && round > membership.servers().size() + membership.copies() + 1) break;
    if (writes_ && !membership.checks_owner() && membership.has_left_out_all()) give_up();
    // The first tries follow at once: the key's server may only have reconnected, or changed its epoch.
    const Duration pause = round < 2 || !writes_ ? 0ms : std::min<Duration>(1ms * (1U << std::min(round, 7U)), 100ms);
    // A round may have taken long because nobody ran the client.
    waited += pause + std::min(std::chrono::ceil<Duration>(coarse_now() - began), core.timeout);
    if (round > 0 && waited >= client().options().timeout) give_up();
    co_await client().async_sleep(pause);
    if (writes_ && membership.checks_owner() && round > 0) co_await membership.refresh_list();
  }
  co_await when_all(upkeep);
}

std::vector<Job::Part> Job::split_by_server() {
  std::vector<Part> parts;
  for (Item item = 0; item < done.size(); ++item) {
    if (done[item]) continue;
    std::shared_ptr<ServerLink> server = choose_server(item);
    if (!server) {
      done[item] = true;
      continue;
    }
    auto part = std::ranges::find(parts, server, &Part::server);
    if (part == parts.end()) part = parts.insert(part, Part{std::move(server)});
    part->items.push_back(item);
  }
  return parts;
}

Operation<void> Job::send_part(Part& part) {
  Membership& membership = core.membership;
  ServerLink& server = *part.server;
  if (!server.store) co_await membership.await_store(server, writes_);
  const std::shared_ptr<OpenStore> store = server.store;
  if (!store) {
    obstacle = server.problem.value_or(Error(Errc::connection_lost, "the connection was lost"));
    const bool has_stand_in = !membership.checks_owner() && !membership.has_left_out_all();
    if (has_stand_in || !server.problem) co_return;
    // Only time mends a server that is away. A token that it refuses, or a store that it lacks, stays so.
    if (writes_ && (obstacle->origin() == Origin::caller || obstacle->errc() == Errc::not_found)) give_up();
    for (const Item item : part.items) done[item] = !writes_;
    co_return;
  }
  const Result<void> sent = co_await send(server, *store, part.items).as_result();
  if (sent) co_return;
  obstacle = sent.error();
  if (is_stream_busy(*obstacle)) co_return;
  if (obstacle->origin() == Origin::caller || obstacle->errc() == Errc::handler_failed) throw Error(*obstacle);
  membership.report_failure(server, *store, *obstacle);
}

void Job::give_up() const {
  if (is_stream_busy(*obstacle)) throw Error(*obstacle);
  const bool all = core.membership.has_left_out_all();
  fail(Errc::unreachable, "{} of store {} {}: {}", all ? "no server" : "the key's server", quote(core.names.store),
       all ? "answers" : "doesn't take it", obstacle->what());
}

}  // namespace longarm::store
