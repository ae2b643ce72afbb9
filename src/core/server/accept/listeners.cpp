#include "server/accept/listeners.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

/// A port that was free for TCP a moment ago, on every address.
std::uint16_t pick_port(int family) {
  const auto probe =
      Descriptor::make([&] { return check(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket"); });
  sockaddr_in6 any{};
  any.sin6_family = static_cast<sa_family_t>(family);
  check(bind(probe.get(), reinterpret_cast<sockaddr*>(&any), sizeof any), "find a free port");
  return local_address_of(probe.get()).port();
}

/// A name may have addresses that this host doesn't, such as `localhost` where IPv6 is off.
std::vector<SocketAddress> own_addresses_of(const std::string& text) {
  std::vector<SocketAddress> addresses = HostAndPort::parse(text).resolve();
  const std::vector<InterfaceAddress> own = host_addresses();
  const auto foreign = [&](const SocketAddress& address) {
    return std::none_of(own.begin(), own.end(),
                        [&](const auto& entry) { return entry.address == address.with_port(0); });
  };
  if (!std::all_of(addresses.begin(), addresses.end(), foreign)) std::erase_if(addresses, foreign);
  return addresses;
}

}  // namespace

Listeners::Listeners(loop::EventLoop& loop, const ServerOptions& options, bool has_token, Events events)
    : loop_(loop),
      transport_(options.encrypt == Encrypt::always ? Transport::tcp : *options.transport),
      limits_(options.limits),
      network_(options.network),
      events_(std::move(events)),
      check_(loop, [this] { check_host(); }) {
  std::vector<std::vector<SocketAddress>> wanted;
  for (const std::string& text : options.listen) {
    for (const SocketAddress& address : wanted.emplace_back(own_addresses_of(text))) {
      beyond_loopback_ |= !address.is_loopback();
      if (beyond_loopback_ && !has_token && !options.allow_anyone) {
        fail(Errc::invalid_argument,
             "listening on {} would let anyone in; give a token (`longarm token`, --token-file), or say --allow-anyone",
             quote(text));
      }
    }
  }
  if (transport_ != Transport::rdma) {
    tcp_.emplace(loop, fabric::open_tcp(), network_, std::bind_front(&Listeners::on_device, this));
    tcp_->manager().find_key = events_.find_key;
  }
  try {
    if (transport_ != Transport::tcp) open_rdma_fabric();
  } catch (const Error& error) {
    if (transport_ == Transport::rdma || error.errc() != Errc::no_device) throw;
    log(beyond_loopback_ ? LogLevel::info : LogLevel::debug, "serving without RDMA: {}", error.what());
  }
  for (const auto& addresses : wanted) open_all(addresses);
  started_ = true;
  if (transport_ != Transport::tcp) check_.set(Clock::now() + 1s);
}

std::vector<SocketAddress> Listeners::spell_out(const SocketAddress& address) {
  if (!address.is_wildcard()) return {address};
  std::vector<SocketAddress> addresses;
  for (const InterfaceAddress& own : host_addresses()) {
    const SocketAddress candidate = own.address.with_port(address.port());
    if (candidate.family() == address.family() && !candidate.is_link_local() &&
        std::find(addresses.begin(), addresses.end(), candidate) == addresses.end()) {
      addresses.push_back(candidate);
    }
  }
  return addresses;
}

bool Listeners::covers(const SocketAddress& bound, const SocketAddress& address) {
  return bound == address ||
         (bound.is_wildcard() && bound.family() == address.family() && bound.port() == address.port());
}

void Listeners::open_rdma_fabric() {
  rdma_.emplace(loop_, fabric::rdma_opener()(helpers_), network_, std::bind_front(&Listeners::on_device, this));
}

void Listeners::open_all(const std::vector<SocketAddress>& addresses) {
  const bool any_port = addresses.front().port() == 0;
  const std::size_t entries_before = entries_.size();
  const std::size_t bound_before = bound_.size();
  for (int tries_left = 20;; --tries_left) {
    try {
      const std::uint16_t port = any_port ? pick_port(addresses.front().family()) : addresses.front().port();
      for (const SocketAddress& each : addresses) {
        const SocketAddress address = each.with_port(port);
        if (std::find(bound_.begin(), bound_.end(), address) != bound_.end()) continue;
        // RDMA comes first, so that a client that reaches TCP can be told for certain whether there is better.
        if (rdma_) open_rdma(address);
        if (tcp_) open_tcp(address);
        bound_.push_back(address);
      }
      return;
    } catch (const Error& error) {
      if (!any_port || error.errc() != Errc::address_in_use || tries_left == 0) throw;
      entries_.resize(entries_before);
      bound_.resize(bound_before);
    }
  }
}

void Listeners::open_rdma(const SocketAddress& address) {
  const std::size_t entries_before = entries_.size();
  for (const SocketAddress& each : spell_out(address)) {
    try {
      listen(Transport::rdma, each);
    } catch (const Error& error) {
      if (error.errc() != Errc::no_device || (transport_ == Transport::rdma && !address.is_wildcard())) throw;
      log(each.is_loopback() ? LogLevel::debug : LogLevel::info, "no RDMA on {}: {}", each.to_string(), error.what());
    }
  }
  if (transport_ == Transport::rdma && entries_.size() == entries_before) {
    fail(Errc::no_device, "no address behind {} has an RDMA device; give one an address, or use transport auto",
         address.to_string());
  }
}

// Only trying to bind tells whether an iWARP device has taken a TCP port. If one has, a wildcard becomes a listener
// for each of the other addresses.
void Listeners::open_tcp(const SocketAddress& address) {
  if (started_ && find(Transport::tcp, address) != nullptr) return;
  const auto try_listen = [&](const SocketAddress& at) {
    try {
      listen(Transport::tcp, at);
      return true;
    } catch (const Error& error) {
      const bool ours = std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) {
        const bool tcp = entry.domain->transport() == Transport::tcp;
        return covers(at, entry.listener->address()) &&
               (tcp ? started_ : entry.domain->capabilities().may_take_tcp_port);
      });
      // A new IPv6 address can't be bound until it is known to be unique.
      if (started_ && error.errc() == Errc::no_device) return false;
      if (error.errc() != Errc::address_in_use || !ours) throw;
      return false;
    }
  };
  if (try_listen(address) || !address.is_wildcard()) return;
  for (const SocketAddress& each : spell_out(address)) {
    if (find(Transport::tcp, each) == nullptr) try_listen(each);
  }
}

void Listeners::listen(Transport transport, const SocketAddress& address) {
  const queues::ManagerWatch& watch = transport == Transport::tcp ? *tcp_ : *rdma_;
  auto listener = watch.manager().listen(address, [this](std::unique_ptr<fabric::ConnectRequest> request) {
    if (const auto domain = domain_of(*request->device())) events_.on_request(std::move(request), *domain);
  });
  std::shared_ptr<memory::Domain> domain = domain_of(*listener->device());
  if (!domain) {
    domain = std::make_shared<memory::Domain>(watch.fabric(), listener->device(), transport, limits_);
    std::unique_lock lock(mutex_);
    domains_.push_back(domain);
    lock.unlock();
    try {
      if (started_ && events_.on_added) events_.on_added(domain);
    } catch (const Error&) {
      drop_domain(domain);
      throw;
    }
  }
  const std::lock_guard lock(mutex_);
  entries_.push_back({std::move(domain), std::move(listener)});
}

void Listeners::drop_entries(const std::function<bool(const Entry&)>& unwanted) {
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, unwanted);
}

void Listeners::drop_domain(const std::shared_ptr<memory::Domain>& domain) {
  events_.on_removed(*domain);
  drop_entries([&](const Entry& entry) { return entry.domain == domain; });
  const std::lock_guard lock(mutex_);
  std::erase(domains_, domain);
}

std::shared_ptr<memory::Domain> Listeners::domain_of(const fabric::Device& device) const {
  for (const auto& domain : domains_) {
    if (&domain->device() == &device) return domain;
  }
  return nullptr;
}

const Listeners::Entry* Listeners::find(Transport transport, const SocketAddress& address) const {
  for (const Entry& entry : entries_) {
    if (entry.domain->transport() == transport && entry.listener->address() == address) return &entry;
  }
  return nullptr;
}

std::vector<std::shared_ptr<memory::Domain>> Listeners::domains() const {
  const std::lock_guard lock(mutex_);
  return domains_;
}

bool Listeners::has_rdma_at(const SocketAddress& address) const {
  const std::lock_guard lock(mutex_);
  return find(Transport::rdma, address) != nullptr;
}

std::vector<std::string> Listeners::addresses() const {
  std::vector<std::string> addresses;
  addresses.reserve(bound_.size());
  for (const SocketAddress& address : bound_) addresses.push_back(address.to_string());
  return addresses;
}

std::vector<std::string> Listeners::advertised() const {
  std::vector<SocketAddress> all;
  for (const SocketAddress& address : bound_) {
    for (const SocketAddress& each : spell_out(address)) {
      if (transport_ != Transport::rdma || has_rdma_at(each)) all.push_back(each);
    }
  }
  // Clients try them in order. Loopback leads elsewhere on another host, so it is given only when it is all there is.
  const auto rank = [&](const SocketAddress& address) {
    return address.is_loopback() ? 2 : has_rdma_at(address) ? 0 : 1;
  };
  std::stable_sort(all.begin(), all.end(),
                   [&](const auto& left, const auto& right) { return rank(left) < rank(right); });
  std::vector<std::string> addresses;
  for (const SocketAddress& address : all) {
    if (address.is_loopback() && !addresses.empty() && !all.front().is_loopback()) break;
    addresses.push_back(address.to_string());
  }
  return addresses;
}

void Listeners::describe(ServerStatus& status) const {
  const std::lock_guard lock(mutex_);
  for (const auto& domain : domains_) status.devices.push_back(domain->status());
  for (const LostDevice& lost : lost_) {
    // While a device goes or comes back, it is among both.
    const auto same = [&](const DeviceStatus& device) { return device.name == lost.name; };
    if (std::any_of(status.devices.begin(), status.devices.end(), same)) continue;
    DeviceStatus& device = status.devices.emplace_back();
    device.name = lost.name;
    device.transport = Transport::rdma;
    device.up = false;
  }
  for (const Entry& entry : entries_) {
    status.listeners.push_back(
        {entry.listener->address().to_string(), entry.domain->transport(), entry.domain->name()});
  }
}

}  // namespace longarm::detail
