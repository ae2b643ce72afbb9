#include "server/accept/listeners.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm::detail {
namespace {

/// The host's addresses that a wildcard stands for, or else the address itself.
std::vector<SocketAddress> spell_out(const SocketAddress& address) {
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

/// A port that was free for TCP a moment ago, on every address.
std::uint16_t pick_port(int family) {
  const Descriptor probe(check(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket"));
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
    : transport_(*options.transport), limits_(options.limits), events_(std::move(events)) {
  std::vector<std::vector<SocketAddress>> wanted;
  bool beyond_loopback = false;
  for (const std::string& text : options.listen) {
    for (const SocketAddress& address : wanted.emplace_back(own_addresses_of(text))) {
      beyond_loopback |= !address.is_loopback();
      if (beyond_loopback && !has_token && !options.allow_anyone) {
        fail(Errc::invalid_argument,
             "listening on {} would let anyone in; give a token (`longarm token`, --token-file), or say --allow-anyone",
             quote(text));
      }
    }
  }
  const link::ManagerWatch::OnDevice tell = std::bind_front(&Listeners::on_device, this);
  if (transport_ != Transport::rdma) tcp_.emplace(loop, fabric::open_tcp(), options.network, tell);
  try {
    if (transport_ != Transport::tcp) rdma_.emplace(loop, fabric::rdma_opener()(helpers_), options.network, tell);
  } catch (const Error& error) {
    if (transport_ == Transport::rdma || error.errc() != Errc::no_device) throw;
    log(beyond_loopback ? LogLevel::info : LogLevel::debug, "serving without RDMA: {}", error.what());
  }
  for (const auto& addresses : wanted) open_all(addresses);
}

void Listeners::open_all(const std::vector<SocketAddress>& addresses) {
  const bool any_port = addresses.front().port() == 0;
  const std::size_t entries_before = entries_.size();
  const std::size_t bound_before = bound_.size();
  for (int tries_left = 20;; --tries_left) {
    try {
      const std::uint16_t port = any_port ? pick_port(addresses.front().family()) : addresses.front().port();
      for (const SocketAddress& address : addresses) open_at(address.with_port(port));
      return;
    } catch (const Error& error) {
      if (!any_port || error.errc() != Errc::address_in_use || tries_left == 0) throw;
      entries_.resize(entries_before);
      bound_.resize(bound_before);
    }
  }
}

void Listeners::open_at(const SocketAddress& address) {
  if (std::find(bound_.begin(), bound_.end(), address) != bound_.end()) return;
  // RDMA comes first, so that a client that reaches TCP can be told for certain whether there is better.
  const std::vector<SocketAddress> taken = rdma_ ? open_rdma(address) : std::vector<SocketAddress>();
  if (tcp_) {
    for (const SocketAddress& each : taken.empty() ? std::vector{address} : spell_out(address)) {
      if (std::find(taken.begin(), taken.end(), each) == taken.end()) listen(Transport::tcp, each);
    }
  }
  bound_.push_back(address);
}

// Returns the addresses whose TCP port an iWARP device has taken.
std::vector<SocketAddress> Listeners::open_rdma(const SocketAddress& address) {
  std::vector<SocketAddress> taken;
  const std::size_t entries_before = entries_.size();
  for (const SocketAddress& each : spell_out(address)) {
    try {
      if (listen(Transport::rdma, each).domain->capabilities().owns_tcp_port) taken.push_back(each);
    } catch (const Error& error) {
      if (error.errc() != Errc::no_device || (transport_ == Transport::rdma && !address.is_wildcard())) throw;
      log(each.is_loopback() ? LogLevel::debug : LogLevel::info, "no RDMA on {}: {}", each.to_string(), error.what());
    }
  }
  if (transport_ == Transport::rdma && entries_.size() == entries_before) {
    fail(Errc::no_device, "no address behind {} has an RDMA device; give one an address, or use transport auto",
         address.to_string());
  }
  return taken;
}

const Listeners::Entry& Listeners::listen(Transport transport, const SocketAddress& address) {
  const link::ManagerWatch& board = transport == Transport::tcp ? *tcp_ : *rdma_;
  auto listener = board.manager().listen(address, [this](std::unique_ptr<fabric::ConnectRequest> request) {
    if (const auto domain = domain_of(*request->device())) events_.on_request(std::move(request), *domain);
  });
  std::shared_ptr<memory::Domain> domain = domain_of(*listener->device());
  if (!domain) {
    domain = std::make_shared<memory::Domain>(board.fabric(), listener->device(), transport, limits_);
  }
  const std::lock_guard lock(mutex_);
  return entries_.emplace_back(Entry{std::move(domain), std::move(listener)});
}

void Listeners::on_device(const fabric::Device& device, fabric::DeviceEvent event) {
  const std::shared_ptr<memory::Domain> domain = domain_of(device);
  if (!domain) return;
  domain->note(event);
  if (event != fabric::DeviceEvent::removed) return;
  events_.on_removed(*domain);
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const Entry& entry) { return entry.domain == domain; });
}

std::shared_ptr<memory::Domain> Listeners::domain_of(const fabric::Device& device) const {
  for (const Entry& entry : entries_) {
    if (&entry.domain->device() == &device) return entry.domain;
  }
  return nullptr;
}

std::vector<std::shared_ptr<memory::Domain>> Listeners::domains() const {
  std::vector<std::shared_ptr<memory::Domain>> domains;
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    if (std::find(domains.begin(), domains.end(), entry.domain) == domains.end()) domains.push_back(entry.domain);
  }
  return domains;
}

bool Listeners::has_rdma_at(const SocketAddress& address) const {
  const std::lock_guard lock(mutex_);
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return entry.domain->transport() == Transport::rdma && entry.listener->address() == address;
  });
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
  for (const auto& domain : domains()) status.devices.push_back(domain->status());
  const std::lock_guard lock(mutex_);
  for (const Entry& entry : entries_) {
    status.listeners.push_back(
        {entry.listener->address().to_string(), entry.domain->transport(), entry.domain->name()});
  }
}

}  // namespace longarm::detail
