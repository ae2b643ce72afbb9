#include "weights/run_agreement.hpp"

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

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

std::vector<Operation<Connection>> connect_to_peers(const Client& client, const Server& server, const Waiter& waiter) {
  std::vector<Operation<Connection>> connections;
  const std::string& service = server.options().name;
  if (service.empty()) {
    connections.push_back(client.async_connect(server.addresses().front(), {answer_time}));
    return connections;
  }
  for (const ServiceInfo& peer : waiter.wait(client.async_services(service))) {
    if (peer.name == service) connections.push_back(client.async_connect(peer, {answer_time}));
  }
  return connections;
}

/// Sets `obstacle` if a server that may be rank 0's refuses the connection.
std::optional<FoundHost> find_latest_host(const Client& client, const Server& server, const std::string& method,
                                          const Waiter& waiter, std::string& obstacle) {
  std::vector<Operation<FoundHost>> asked;
  for (Operation<Connection>& connecting : connect_to_peers(client, server, waiter)) {
    asked.push_back(connecting.then([method](Connection connection) {
      return connection.async_call(method, {}, {.timeout = answer_time}).then([connection](const Reply& reply) {
        FoundHost host{connection};
        std::istringstream(reply.result) >> host.started;
        return host;
      });
    }));
  }
  std::optional<FoundHost> latest;
  for (const TimePoint enough = Clock::now() + wait_for_later; !asked.empty() && !(latest && Clock::now() > enough);) {
    const auto ended = std::find_if(asked.begin(), asked.end(), std::mem_fn(&Operation<FoundHost>::done));
    if (ended == asked.end()) {
      waiter.pause(client);
      continue;
    }
    Result<FoundHost> result = ended->result();
    asked.erase(ended);
    if (result) {
      FoundHost host = result.value();
      if (!latest || host.started > latest->started) latest = std::move(host);
    } else if (result.error().errc() == Errc::unauthenticated) {
      obstacle = result.error().what();
    }
  }
  return latest;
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
                     const Waiter& waiter) {
  const ServerOptions& options = server.options();
  if (server.addresses().empty()) {
    fail(Errc::invalid_argument, "rank {} can't find rank 0 while its server isn't running; start it first",
         rank.index);
  }
  ClientOptions client_options = server.client_options();
  client_options.wait_for_server = false;
  const Client client(client_options);
  const std::string method = join_method(name);
  const std::string request = fmt::format("{} {} {}", rank.index, rank.world_size, member);
  std::string obstacle = options.name.empty()
                             ? "its server has no name; give all ranks' servers one name, or all ranks a run"
                             : fmt::format("no server of @{} has a rank 0", printable(options.name));
  const TimePoint deadline = deadline_after(Clock::now(), timeout);
  do {
    if (const std::optional<FoundHost> host = find_latest_host(client, server, method, waiter, obstacle)) {
      Operation<Reply> joining = host->connection.async_call(method, request, {.timeout = answer_time});
      waiter.wait_for_all(std::span(&joining, 1));
      Result<Reply> reply = joining.result();
      if (!reply) {
        obstacle = reply.error().what();
      } else if (std::string run = reply.value().result; !run.empty() && is_utf8(run)) {
        return run;
      }
    }
    for (const TimePoint again = std::min(Clock::now() + 200ms, deadline); Clock::now() < again;) waiter.pause(client);
  } while (Clock::now() < deadline);
  fail(Errc::timed_out, "rank {} of {} could not join rank 0 in {}: {}", rank.index, quote(name),
       format_duration(timeout), obstacle);
}

}  // namespace longarm::weights
