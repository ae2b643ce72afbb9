#include "weights/run_agreement.hpp"

#include <algorithm>
#include <sstream>

#include <longarm/service.hpp>
#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "base/waiting.hpp"

namespace longarm::weights {
namespace {

// A call with no arguments asks when rank 0 started. One with "RANK WORLD_SIZE MEMBER" asks to join, and gives the run.
std::string join_method(std::string_view name) { return fmt::format("weights.join:{}", name); }

/// The bound on each connection and call: the registry may list servers that are dead.
constexpr Duration answer_time = 3s;
/// How long one rank 0 is held back for silent servers, which may have a later one.
constexpr Duration wait_for_later = 1s;

struct FoundHost {
  Connection connection;
  std::uint64_t started = 0;
};

Operation<FoundHost> ask_host(Service peers, const ServiceInfo& peer, const std::string& method) {
  const Connection connection = co_await peers.async_connect(peer, {answer_time});
  const Reply reply = co_await connection.async_call(method, {}, {.timeout = answer_time});
  FoundHost host{connection};
  std::istringstream(reply.result) >> host.started;
  co_return host;
}

/// Sets `obstacle` if a server that may be rank 0's refuses the connection.
Operation<std::optional<FoundHost>> find_latest_host(Service peers, const std::string& method, std::string& obstacle) {
  const std::vector<ServiceInfo> servers = co_await peers.async_servers(0ms);
  std::vector<Operation<FoundHost>> asked;
  asked.reserve(servers.size());
  for (const ServiceInfo& peer : servers) asked.push_back(ask_host(peers, peer, method));
  std::optional<FoundHost> latest;
  Operation<void> enough;
  for (std::size_t heard = 0; heard < asked.size(); ++heard) {
    const std::size_t next = co_await when_any(asked, enough);
    if (next == asked.size()) break;
    Result<FoundHost> result = asked[next].result();
    if (result) {
      if (!latest) enough = peers.client().async_sleep(wait_for_later);
      FoundHost host = result.value();
      if (!latest || host.started > latest->started) latest = std::move(host);
    } else if (result.error().errc() == Errc::unauthenticated) {
      obstacle = result.error().what();
    }
  }
  for (Operation<FoundHost>& unheard : asked) cancel_in_a_hurry(unheard);
  co_return latest;
}

/// Empty, with `obstacle` set, if no rank 0 admits this rank in time.
Operation<std::string> ask_to_join(Service peers, std::string method, std::string request, Duration timeout,
                                   std::string& obstacle) {
  const TimePoint deadline = deadline_after(Clock::now(), timeout);
  while (true) {
    const std::optional<FoundHost> host = co_await find_latest_host(peers, method, obstacle);
    if (host) {
      Result<Reply> reply = co_await host->connection.async_call(method, request, {.timeout = answer_time}).as_result();
      if (!reply) {
        obstacle = reply.error().what();
      } else if (std::string run = reply.value().result; !run.empty() && is_utf8(run)) {
        co_return run;
      }
    }
    const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
    if (left <= 0ms) co_return "";
    co_await peers.client().async_sleep(std::min<Duration>(left, 200ms));
  }
}

}  // namespace

std::shared_ptr<RunHost> RunHost::start(Server& server, std::string_view name, const Stamp& stamp,
                                        unsigned world_size) {
  auto host = std::make_shared<RunHost>(stamp, world_size);
  server.handle(join_method(name), [host](Call call) { host->answer(std::move(call)); });
  return host;
}

void RunHost::answer(Call call) {
  if (closed_) return call.fail("rank 0 has been closed");
  if (call.args().empty()) return call.reply(std::to_string(stamp_.started));
  std::istringstream args{std::string(call.args().text())};
  std::size_t rank = 0;
  std::size_t world_size = 0;
  std::uint64_t member = 0;
  if (!(args >> rank >> world_size >> member) || rank == 0 || rank >= world_size || member == 0) {
    return call.fail("the request to join is malformed");
  }
  if (world_size != members_.size()) return call.fail(fmt::format("rank 0 has a world_size of {}", members_.size()));
  std::unique_lock lock(mutex_);
  if (members_[rank] == 0) members_[rank] = member;
  const bool admitted = members_[rank] == member;
  lock.unlock();
  if (admitted) return call.reply(stamp_.run);
  call.fail(fmt::format("rank 0 has had a rank {} already; restart all ranks, or give them all a run", rank));
}

std::string join_run(const Server& server, std::string_view name, Rank rank, std::uint64_t member, Duration timeout,
                     const std::function<void()>& while_waiting) {
  const ServerOptions& options = server.options();
  if (server.addresses().empty()) {
    fail(Errc::invalid_argument, "rank {} can't find rank 0 while its server isn't running; start it first",
         rank.index);
  }
  ClientOptions client_options = server.client_options();
  client_options.wait_for_server = false;
  const Service peers(Client(client_options), options.name.empty() ? server.addresses().front() : "@" + options.name);
  const std::string request = fmt::format("{} {} {}", rank.index, rank.world_size, member);
  std::string obstacle = options.name.empty()
                             ? "its server has no name; give all ranks' servers one name, or all ranks a run"
                             : fmt::format("no server of @{} has a rank 0", printable(options.name));
  std::string run = wait_calling(while_waiting, ask_to_join(peers, join_method(name), request, timeout, obstacle));
  if (!run.empty()) return run;
  fail(Errc::timed_out, "rank {} of {} could not join rank 0 in {}: {}", rank.index, quote(name),
       format_duration(timeout), obstacle);
}

}  // namespace longarm::weights
