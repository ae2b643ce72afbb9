#include <longarm/coroutine.hpp>
#include <longarm/service.hpp>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace longarm {

struct Service::State {
  using Servers = std::vector<ServiceInfo>;

  [[nodiscard]] const Client& client() const { return own_client; }

  static Operation<Servers> list(std::shared_ptr<State> self, Duration max_age) {
    const TimePoint asked = Clock::now();
    if (self->name.empty() || (self->asked_at && asked < deadline_after(*self->asked_at, max_age)))
      co_return self->servers;
    const ServiceOptions options{.timeout = 10s, .certain = self->certain, .exact = true};
    Servers listed = co_await self->client().async_services(self->name, options);
    if (asked < self->asked_at) co_return self->servers;

    std::erase_if(self->connections, [&](const auto& known) {
      return std::ranges::count(listed, known.first, &ServiceInfo::server_id) == 0;
    });
    self->asked_at = asked;
    self->servers = listed;
    co_return listed;
  }

  // It lists once more after a change, so that `servers` never gives an older list than this does.
  static Operation<Servers> wait_for_change(std::shared_ptr<State> self, Servers known, Duration timeout) {
    const TimePoint deadline = deadline_after(Clock::now(), timeout);
    if (self->name.empty()) {
      if (self->servers != known) co_return self->servers;
      co_await self->client().async_sleep(timeout);
      fail(Errc::timed_out, "timed out after {} waiting for a change: an address stands for one server",
           format_duration(timeout));
    }
    for (;;) {
      const ServiceOptions options{.timeout = std::chrono::ceil<Duration>(deadline - Clock::now()),
                                   .certain = self->certain,
                                   .exact = true,
                                   .other_than = known};
      co_await self->client().async_services(self->name, options);
      Result<Servers> listed = co_await list(self, 0ms).as_result();
      if (!listed && listed.error().origin() != Origin::caller) continue;
      if (Servers servers = listed.value(); servers != known) co_return servers;
    }
  }

  static Operation<Connection> connect(std::shared_ptr<State> self, ServiceInfo server, ConnectOptions options) {
    if (const auto known = self->connections.find(server.server_id); known != self->connections.end())
      co_return known->second;
    Operation<Connection> connecting = server.name.empty()
                                           ? self->client().async_connect(server.addresses.at(0), options)
                                           : self->client().async_connect(server, options);
    const Connection made = co_await connecting;
    co_return self->connections.try_emplace(server.server_id, made).first->second;
  }

  Client own_client;
  std::string name;
  bool certain = false;
  Servers servers{};
  std::optional<TimePoint> asked_at{};
  std::map<std::uint64_t, Connection> connections{};  // By server ID.
};

Service::Service(const Client& client, std::string_view address, bool certain)
    : state_(std::make_shared<State>(State{client, "", certain})) {
  address = trim(address);
  if (address == "@") fail(Errc::invalid_argument, "'@' must be followed by a service's name");
  if (address.starts_with('@')) {
    state_->name = address.substr(1);
  } else {
    state_->servers.push_back({.name{}, .addresses = {std::string(address)}});
  }
}

const Client& Service::client() const { return state_->client(); }

const std::string& Service::name() const { return state_->name; }

std::vector<ServiceInfo> Service::servers(Duration max_age) const { return async_servers(max_age).wait(); }

Operation<std::vector<ServiceInfo>> Service::async_servers(Duration max_age) const {
  return State::list(state_, max_age);
}

std::vector<ServiceInfo> Service::wait_for_change(std::vector<ServiceInfo> known, WaitOptions options) const {
  return async_wait_for_change(std::move(known), options).wait();
}

Operation<std::vector<ServiceInfo>> Service::async_wait_for_change(std::vector<ServiceInfo> known,
                                                                   WaitOptions options) const {
  return State::wait_for_change(state_, std::move(known), options.timeout.value_or(client().options().timeout));
}

Connection Service::connect(const ServiceInfo& server, ConnectOptions options) const {
  return async_connect(server, options).wait();
}

Operation<Connection> Service::async_connect(const ServiceInfo& server, ConnectOptions options) const {
  return State::connect(state_, server, options);
}

}  // namespace longarm
