#include <fcntl.h>
#include <unistd.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>

#include "base/error.hpp"
#include "base/host.hpp"
#include "base/kernel_files.hpp"
#include "base/socket_address.hpp"
#include "base/units.hpp"
#include "cli/doctor/doctor.hpp"
#include "cli/output/terminal.hpp"

namespace longarm::cli {
namespace {

using Level = Finding::Level;

std::string listed(const std::vector<std::string>& words) { return fmt::format("{}", fmt::join(words, ", ")); }

/// The word in brackets, in a kernel setting such as "always [madvise] never".
std::string huge_page_mode(const std::string& file) {
  std::ifstream words("/sys/kernel/mm/transparent_hugepage/" + file);
  for (std::string word; words >> word;) {
    if (word.starts_with('[')) return word.substr(1, word.size() - 2);
  }
  return "never";
}

void examine_locked_memory(DoctorReport& report, bool has_hardware) {
  const auto limit = locked_memory_limit();
  if (!limit) return report.add(Level::ok, "locked memory", "unlimited");
  constexpr std::uint64_t for_queues = 8_MiB;
  if (*limit < for_queues) {
    return report.add(has_hardware ? Level::problem : Level::note, "locked memory",
                      "for RDMA, at least " + explain_locked_memory(for_queues));
  }
  report.add(has_hardware ? Level::warning : Level::note, "locked memory",
             fmt::format("the limit is {}, and on RDMA all regions and pinned buffers must fit in it; raise it with "
                         "`ulimit -l unlimited`, LimitMEMLOCK=infinity or `--ulimit memlock=-1`",
                         format_size(*limit)));
}

void examine_descriptors(DoctorReport& report) {
  constexpr std::uint64_t for_default_clients = 4096 + 256;
  const std::uint64_t limit = descriptor_limit();
  if (limit >= for_default_clients) return report.add(Level::ok, "descriptors", std::to_string(limit));
  report.add(Level::note, "descriptors",
             fmt::format("the limit is {}, and a server needs one for each tcp client; `longarm serve` takes the hard "
                         "limit, and `ulimit -n` or LimitNOFILE= raises it for other programs",
                         limit));
}

void examine_huge_pages(DoctorReport& report) {
  const std::string regions = huge_page_mode("shmem_enabled");
  const std::string modes = fmt::format("{} for regions, {} for buffers", regions, huge_page_mode("enabled"));
  if (regions != "never" && regions != "deny") return report.add(Level::ok, "huge pages", modes);
  report.add(Level::note, "huge pages",
             modes +
                 "; large regions load and register faster after "
                 "`echo advise > /sys/kernel/mm/transparent_hugepage/shmem_enabled`");
}

std::string first_line_of(const std::string& file) {
  std::string line;
  std::ifstream lines(file);
  std::getline(lines, line);
  return line;
}

/// EFA and usNIC have neither a connection manager nor reliable connections.
bool lacks_connections(const std::string& device) {
  const std::string type = first_line_of("/sys/class/infiniband/" + device + "/node_type");
  return type.ends_with("unspecified") || type.find("usNIC") != std::string::npos;
}

/// Takes out of `devices` those that this container was not given, if it was given any: sysfs shows all the host's.
void examine_device_files(DoctorReport& report, std::vector<std::string>& devices) {
  std::vector<std::string> needed{"rdma_cm"};
  std::vector<std::string> absent;
  for (const std::string& name : names_in("/sys/class/infiniband_verbs")) {
    if (name.starts_with("uverbs"))
      (access(("/dev/infiniband/" + name).c_str(), F_OK) == 0 ? needed : absent).push_back(name);
  }
  if (needed.size() == 1) {
    needed.insert(needed.end(), absent.begin(), absent.end());
  } else if (!absent.empty()) {
    for (std::string& name : absent) {
      name = first_line_of(fmt::format("/sys/class/infiniband_verbs/{}/ibdev", name));
      std::erase(devices, name);
    }
    report.add(
        Level::note, "other devices",
        "the host also has " + listed(absent) + ", with no file in /dev/infiniband here, as is usual in a container");
  }
  bool usable = true;
  for (const std::string& name : needed) {
    const std::string path = "/dev/infiniband/" + name;
    if (faccessat(AT_FDCWD, path.c_str(), R_OK | W_OK, AT_EACCESS) == 0) continue;
    const int reason = errno;
    usable = false;
    report.add(report.devices.empty() ? Level::problem : Level::warning, "device files",
               fmt::format("cannot open {}: {}; {}", path, describe_errno(reason),
                           reason == ENOENT ? "run `modprobe rdma_ucm`, or pass /dev/infiniband into the container"
                                            : "give this user read and write access, as rdma-core's udev rules do"));
  }
  if (usable) report.add(Level::ok, "device files", listed(needed) + " in /dev/infiniband");
}

void examine_providers(DoctorReport& report, bool missed) {
  const std::size_t count = names_in("/etc/libibverbs.d").size();
  if (count > 0) return report.add(Level::ok, "providers", fmt::format("{} in /etc/libibverbs.d", count));
  report.add(missed ? Level::problem : Level::note, "providers",
             "no provider library is listed in /etc/libibverbs.d; install ibverbs-providers to use RDMA devices");
}

bool has_usable_address(const PortInfo& port) {
  return std::any_of(port.addresses.begin(), port.addresses.end(), [](const std::string& host) {
    const std::optional<SocketAddress> address = HostAndPort{host, 0}.numeric();
    return address && !address->is_link_local();
  });
}

void examine_port(DoctorReport& report, const DeviceInfo& device, const PortInfo& port, bool any_active) {
  const std::string subject = fmt::format("{} port {}", device.name, port.number);
  const std::string interface = port.interface.empty() ? "INTERFACE" : port.interface;
  const std::string state = fmt::format("{}, {}, MTU {}", port.state, port.link_layer, port.mtu);
  if (!port.active) {
    report.add(any_active ? Level::warning : Level::problem, subject,
               fmt::format("the link is down ({}); check the cable{}, and run `ip link set {} up`", state,
                           port.link_layer == "InfiniBand" ? " and the subnet manager" : "", interface));
  } else if (port.interface.empty()) {
    report.add(Level::warning, subject,
               fmt::format("{}, but with no network interface here, and connections need an IP address; {}", state,
                           port.link_layer == "InfiniBand"
                               ? "run `modprobe ib_ipoib`, and give the IPoIB interface an address"
                               : "give a container the host's network, or an interface of its own on this port"));
  } else if (!has_usable_address(port)) {
    report.add(Level::warning, subject,
               fmt::format("{}, but with no IP address, which connections need; run `ip address add ADDRESS dev {}`{}",
                           state, interface, port.link_layer == "InfiniBand" ? " on that IPoIB interface" : ""));
  } else {
    report.add(Level::ok, subject, fmt::format("{}, on {}: {}", state, interface, listed(port.addresses)));
  }
}

/// Linux answers for any of its addresses on any interface, so a peer may reach an address through the wrong card.
void examine_arp(DoctorReport& report) {
  std::vector<InterfaceAddress> of_cards = host_addresses();
  std::erase_if(of_cards, [&](const InterfaceAddress& own) {
    return own.address.family() != AF_INET || std::ranges::none_of(report.devices, [&](const DeviceInfo& device) {
             return std::ranges::count(device.ports, own.interface, &PortInfo::interface) > 0;
           });
  });
  const auto setting = [](const std::string& interface) {
    return labelled_number("/proc/sys/net/ipv4/conf/" + interface + "/arp_ignore", "").value_or(0);
  };
  for (const InterfaceAddress& one : of_cards) {
    const auto other = std::ranges::find_if(of_cards, [&](const InterfaceAddress& each) {
      return each.interface != one.interface && one.reaches(each.address);
    });
    if (other == of_cards.end() || std::max(setting("all"), setting(one.interface)) != 0) continue;
    return report.add(Level::warning, "ARP",
                      fmt::format("{} and {} share a subnet, so an address may lead to the wrong card; run `sysctl "
                                  "net.ipv4.conf.all.arp_ignore=2`",
                                  one.interface, other->interface));
  }
}

void examine_devices(DoctorReport& report) {
  bool any_active = false;
  for (const DeviceInfo& device : report.devices) {
    for (const PortInfo& port : device.ports) any_active |= port.active;
  }
  for (const DeviceInfo& device : report.devices) {
    std::vector<std::string> limits;
    for (const auto& [name, value] : limits_of(device)) limits.push_back(fmt::format("{}={}", name, value));
    report.add(Level::ok, device.name, listed(limits));
    for (const PortInfo& port : device.ports) examine_port(report, device, port, any_active);
  }
}

}  // namespace

void examine_host(DoctorReport& report) {
  std::vector<std::string> unusable = names_in("/sys/class/infiniband");
  const auto foreign = std::stable_partition(unusable.begin(), unusable.end(), std::not_fn(lacks_connections));
  if (foreign != unusable.begin() && foreign != unusable.end()) {
    report.add(Level::note, "unsupported devices",
               listed({foreign, unusable.end()}) + ": no connection manager and no reliable connections, as with EFA");
  }
  unusable.erase(foreign, unusable.end());
  const bool has_hardware = !unusable.empty();
  try {
    report.devices = devices();
  } catch (const Error& error) {
    report.add(has_hardware ? Level::problem : Level::note, "devices", error.what());
  }
  if (has_hardware) examine_device_files(report, unusable);
  for (const DeviceInfo& device : report.devices) std::erase(unusable, device.name);
  if (!report.devices.empty() && !unusable.empty()) {
    report.add(Level::warning, "devices",
               "the kernel has " + listed(unusable) + ", which can't be opened; check its device file and provider");
  }
  examine_providers(report, has_hardware && report.devices.empty());
  examine_locked_memory(report, has_hardware);
  examine_descriptors(report);
  examine_huge_pages(report);
  examine_devices(report);
  examine_arp(report);
}

}  // namespace longarm::cli
