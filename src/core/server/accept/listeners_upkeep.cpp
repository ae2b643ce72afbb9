// Keeping the listeners right while the server runs. Devices and addresses are looked for on a timer: a container
// gets no event for a new device, and a new one takes a moment to become usable.
#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "server/accept/listeners.hpp"

namespace longarm::detail {
namespace {

/// After a change, each of this many checks tries to listen where there is no listener. Later, only a few do.
constexpr unsigned eager_checks = 10;
constexpr unsigned checks_between_late_repairs = 30;

std::string describe_addresses_and_devices() {
  std::string text = fmt::format("{} {}", fmt::join(names_in("/sys/class/infiniband"), " "),
                                 fmt::join(names_in("/dev/infiniband"), " "));
  for (const InterfaceAddress& own : host_addresses()) {
    text += fmt::format(" {} {} {}", own.interface, own.address.host(), own.up);
  }
  return text;
}

}  // namespace

void Listeners::on_device(const fabric::Device& device, fabric::DeviceEvent event) {
  const std::shared_ptr<memory::Domain> domain = domain_of(device);
  if (!domain) return;
  domain->note(event);
  host_seen_.clear();
  if (event != fabric::DeviceEvent::removed) return;
  LostDevice lost{domain->name(), {}};
  for (const Entry& entry : entries_) {
    if (entry.domain == domain) lost.addresses.push_back(entry.listener->address());
  }
  if (const std::lock_guard lock(mutex_); !lost.addresses.empty()) lost_.push_back(std::move(lost));
  drop_domain(domain);
}

void Listeners::check_host() {
  // Nothing can change for a server that is only on loopback and has no device.
  const bool settled = !beyond_loopback_ && !rdma_ && quiet_checks_ >= eager_checks;
  if (settled) return;
  check_.set(Clock::now() + 1s);
  try {
    drop_entries([&](const Entry& entry) {
      if (!entry.listener->is_stale()) return false;
      log(LogLevel::info, "{} has moved to another port; listening again", entry.listener->address().to_string());
      host_seen_.clear();
      return true;
    });
    if (std::string host = describe_addresses_and_devices(); host != host_seen_) {
      host_seen_ = std::move(host);
      quiet_checks_ = 0;
      displaced_.clear();
      warned_.clear();
    }
    ++quiet_checks_;
    if (quiet_checks_ <= eager_checks || quiet_checks_ % checks_between_late_repairs == 0) repair();
  } catch (const Error& error) {
    log(LogLevel::debug, "cannot look for new devices and addresses: {}", error.what());
  }
}

void Listeners::repair() {
  const auto attempt = [&](const std::string& subject, const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (error.errc() == Errc::no_device || !warned_.insert(subject).second) return;
      log(LogLevel::warning, "not serving {}, and will keep trying: {}", subject, error.what());
    }
  };
  if (!rdma_) attempt("RDMA", [&] { open_rdma_fabric(); });
  for (const SocketAddress& address : bound_) {
    if (address.is_wildcard()) drop_vanished(address);
    for (const SocketAddress& each : rdma_ ? spell_out(address) : std::vector<SocketAddress>()) {
      if (find(Transport::rdma, each) == nullptr) attempt("RDMA on " + each.to_string(), [&] { add_rdma(each); });
    }
    if (tcp_) attempt("TCP on " + address.to_string(), [&] { open_tcp(address); });
  }

  const std::lock_guard lock(mutex_);
  std::erase_if(lost_, [&](const LostDevice& lost) {
    const auto has_its_name = [&](const auto& domain) { return domain->name() == lost.name; };
    const auto is_served = [&](const SocketAddress& address) { return find(Transport::rdma, address) != nullptr; };
    return std::any_of(domains_.begin(), domains_.end(), has_its_name) ||
           std::all_of(lost.addresses.begin(), lost.addresses.end(), is_served);
  });
}

void Listeners::add_rdma(const SocketAddress& address) {
  try {
    listen(Transport::rdma, address);
  } catch (const Error& error) {
    if (error.errc() != Errc::address_in_use || !tcp_ || !displaced_.insert(address.to_string()).second) throw;
    // Soft-iWARP needs the TCP port, which our own listener may have. `open_tcp` then takes back what is left.
    drop_entries([&](const Entry& entry) {
      return entry.domain->transport() == Transport::tcp && covers(entry.listener->address(), address);
    });
    listen(Transport::rdma, address);
  }
  log(LogLevel::info, "now listening on {} with {}", address.to_string(), entries_.back().domain->name());
}

void Listeners::drop_vanished(const SocketAddress& wildcard) {
  const std::vector<SocketAddress> present = spell_out(wildcard);
  drop_entries([&](const Entry& entry) {
    const SocketAddress& address = entry.listener->address();
    return !address.is_wildcard() && covers(wildcard, address) &&
           std::find(present.begin(), present.end(), address) == present.end();
  });
}

}  // namespace longarm::detail
