#include "fabric/verbs/survey.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>

#include <fmt/ranges.h>
#include <algorithm>
#include <filesystem>
#include <longarm/status.hpp>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "fabric/verbs/path.hpp"
#include "fabric/verbs/sysfs.hpp"

namespace longarm::fabric::verbs {
namespace {

using std::filesystem::path;
using DeviceList = std::unique_ptr<ibv_device*[], decltype(&ibv_free_device_list)>;

std::string listed(const std::vector<std::string>& names) {
  return printable(fmt::format("{}", fmt::join(names, ", ")));
}

/// What is wrong with a device file, if anything.
std::optional<Error> device_file_fault(const std::string& name) {
  const std::string file = "/dev/infiniband/" + name;
  if (faccessat(AT_FDCWD, file.c_str(), R_OK | W_OK, AT_EACCESS) == 0) return std::nullopt;
  if (errno == ENOENT) {
    return make_error(Errc::no_device,
                      "the RDMA device file {} is missing; give a container `--device /dev/infiniband`, and under "
                      "systemd turn PrivateDevices= off",
                      file);
  }
  return make_error(Errc::no_device,
                    "cannot open the RDMA device file {}: {}; allow it with `chmod 666 /dev/infiniband/uverbs* "
                    "/dev/infiniband/rdma_cm`, as the udev rules of the rdma-core package do",
                    file, describe_errno(errno));
}

void require_device_files() {
  std::vector<std::string> files = names_in("/sys/class/infiniband_verbs");
  std::erase_if(files, [](const std::string& name) { return !name.starts_with("uverbs"); });
  if (files.empty() || names_in("/sys/class/misc/rdma_cm").empty()) {
    fail(Errc::no_device, "the kernel doesn't offer its RDMA devices to programs; run `modprobe rdma_ucm`");
  }
  // A container is often given only some of the host's devices.
  if (std::all_of(files.begin(), files.end(), device_file_fault)) throw *device_file_fault(files.front());
  if (auto fault = device_file_fault("rdma_cm")) throw *fault;
}

/// libibverbs prints warnings when it looks for providers that aren't there. Only the system's copy has a known place
/// for them.
bool providers_are_absent() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(core.ibv_open_device), &library) == 0) return false;
  const path file = library.dli_fname;
  const bool from_system = file.string().starts_with("/usr/lib") || file.string().starts_with("/lib");
  if (!from_system || !file.filename().string().starts_with("libibverbs.")) return false;
  if (!environment("RDMAV_DRIVERS").empty() || !environment("IBV_DRIVERS").empty()) return false;
  return names_in("/etc/libibverbs.d").empty() || names_in(file.parent_path() / "libibverbs").empty();
}

/// libibverbs prints a warning at this limit and below, where no connection would fit anyway.
void require_some_locked_memory() {
  rlimit limit{};
  check(getrlimit(RLIMIT_MEMLOCK, &limit), "read the locked-memory limit");
  if (geteuid() != 0 && limit.rlim_cur <= 32_KiB) {
    fail(Errc::no_device, "cannot use RDMA: at least {}", explain_locked_memory(1_MiB));
  }
}

Error no_connections(std::string_view devices) {
  return make_error(Errc::no_device,
                    "RDMA device {} has no connection manager and no reliable connections, as with EFA and usNIC; use "
                    "the tcp transport",
                    devices);
}

DeviceList list_devices() {
  const std::vector<std::string> present = Sysfs().devices();
  if (present.empty()) {
    fail(Errc::no_device,
         "this host has no RDMA device; load the card's driver, add a software one with "
         "`rdma link add rxe0 type rxe netdev INTERFACE`, or use the tcp transport");
  }
  if (std::none_of(present.begin(), present.end(), [](const auto& name) { return Sysfs().has_connections(name); })) {
    throw no_connections(listed(present));
  }
  load_rdma_core();
  require_device_files();
  require_some_locked_memory();
  DeviceList list(providers_are_absent() ? nullptr : (core.ibv_get_device_list)(nullptr), core.ibv_free_device_list);
  if (!list || list[0] == nullptr) {
    fail(Errc::no_device, "no provider library drives this host's RDMA devices ({}); install ibverbs-providers",
         listed(present));
  }
  return list;
}

Error link_is_down(const std::string& interface, const SocketAddress& local) {
  return make_error(Errc::no_device,
                    "the link of {0}, which has the address {1}, is down; run `ip link set {0} up`, and check the "
                    "cable and the switch",
                    printable(interface), local.host());
}

Error no_device_behind(const SocketAddress& local) {
  for (const InterfaceAddress& own : host_addresses()) {
    if (own.address != local.with_port(0)) continue;
    if (!own.up) return link_is_down(own.interface, local);
    return make_error(Errc::no_device,
                      "no RDMA device is behind {} (interface {}); use an address of an RDMA link ({}), or the tcp "
                      "transport",
                      local.host(), printable(own.interface), Sysfs().describe_links());
  }
  return make_error(Errc::no_device, "{} is not an address of this host; use one of an RDMA link ({})", local.host(),
                    Sysfs().describe_links());
}

/// Some drivers claim windows that their providers can't allocate, and some allocate a type that they can't bind.
bool has_type_2_windows(ibv_pd& domain, const ibv_device_attr& device) {
  if ((device.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)) == 0) return false;
  ibv_mw* window = ibv_alloc_mw(&domain, IBV_MW_TYPE_2);
  if (window == nullptr) return false;
  if (const int result = ibv_dealloc_mw(window)) log_failed_teardown(result);
  return true;
}

PortInfo describe_port(ibv_context* context, unsigned number) {
  const ibv_port_attr port = query_port(context, number);
  const bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
  const std::vector<std::string> interfaces = Sysfs().interfaces_of(context->device->name, number);
  PortInfo info{.number = number,
                .active = port.state == IBV_PORT_ACTIVE,
                .state = lower_case(core.ibv_port_state_str(port.state)),
                .link_layer = is_iwarp(*context) ? "iWARP" : (ethernet ? "RoCE" : "InfiniBand"),
                .mtu = mtu_bytes(port.active_mtu),
                .interface = interfaces.empty() ? "" : interfaces.front(),
                .addresses = {}};
  // Link-local addresses come last: a port below a VLAN or a bond often has no other of its own.
  const std::vector<InterfaceAddress> all = host_addresses();
  for (const bool link_local : {false, true}) {
    for (const InterfaceAddress& own : all) {
      if (own.address.is_link_local() != link_local) continue;
      if (std::find(interfaces.begin(), interfaces.end(), own.interface) == interfaces.end()) continue;
      if (info.addresses.empty()) info.interface = own.interface;
      info.addresses.push_back(own.address.host());
    }
  }
  return info;
}

DeviceInfo describe_device(ibv_device* device) {
  if (!Sysfs().has_connections(device->name)) throw no_connections(device->name);
  const Owned<ibv_context, &RdmaCore::ibv_close_device> context(core.ibv_open_device(device));
  if (!context) throw errno_error(fmt::format("open RDMA device {}", device->name));
  const OwnedDomain domain(core.ibv_alloc_pd(context.get()));
  if (!domain) throw queue_error(*context, "a protection domain", 0);
  const Capabilities can = query_limits(*domain);
  DeviceInfo info{.name = device->name,
                  .limits = {.max_mr = can.max_mr,
                             .max_mr_size = can.max_mr_size,
                             .max_msg_sz = can.max_msg_sz,
                             .max_qp = can.max_qp,
                             .max_cqe = can.max_cqe,
                             .max_qp_rd_atom = can.max_qp_rd_atom,
                             .max_mw = can.max_mw,
                             .max_srq = can.max_srq},
                  .ports = {}};
  const unsigned ports = query_device(context.get()).phys_port_cnt;
  for (unsigned port = 1; port <= ports; ++port) info.ports.push_back(describe_port(context.get(), port));
  return info;
}

}  // namespace

void require_devices() { list_devices(); }

ibv_device_attr query_device(ibv_context* context) {
  ibv_device_attr attributes{};
  if (const int code = core.ibv_query_device(context, &attributes)) {
    throw errno_error(fmt::format("query RDMA device {}", context->device->name), code);
  }
  return attributes;
}

ibv_port_attr query_port(ibv_context* context, unsigned port) {
  ibv_port_attr attributes{};
  // The exported function fills in the first fields of the structure, which are all that we read.
  auto* older = reinterpret_cast<_compat_ibv_port_attr*>(&attributes);
  if (const int code = (core.ibv_query_port)(context, static_cast<std::uint8_t>(port), older)) {
    throw errno_error(fmt::format("query port {} of RDMA device {}", port, context->device->name), code);
  }
  return attributes;
}

Capabilities query_limits(ibv_pd& domain) {
  const ibv_device_attr device = query_device(domain.context);
  const auto count = [](int stated) { return static_cast<std::uint64_t>(std::max(stated, 0)); };
  Capabilities can{.max_mr = count(device.max_mr),
                   .max_mr_size = device.max_mr_size,
                   .max_msg_sz = UINT32_MAX,
                   .max_qp = count(device.max_qp),
                   .max_qp_wr = count(device.max_qp_wr),
                   .max_cq = count(device.max_cq),
                   .max_cqe = count(device.max_cqe),
                   .max_qp_rd_atom = count(device.max_qp_rd_atom),
                   .max_qp_init_rd_atom = count(device.max_qp_init_rd_atom),
                   .max_res_rd_atom = count(device.max_res_rd_atom),
                   .max_mw = has_type_2_windows(domain, device) ? count(device.max_mw) : 0,
                   .max_srq = count(device.max_srq),
                   .max_srq_wr = count(device.max_srq_wr)};
  // Soft-RoCE states no limit, and finds that it has one only after it has pinned every page.
  constexpr std::uint32_t soft_roce_vendor = 0xffffff;
  if (device.vendor_id == soft_roce_vendor) can.max_mr_size = std::min(can.max_mr_size, 1_GiB);
  // Some drivers leave the total unset.
  if (can.max_res_rd_atom == 0) can.max_res_rd_atom = can.max_qp * can.max_qp_rd_atom;
  for (unsigned port = 1; port <= device.phys_port_cnt; ++port) {
    if (const std::uint64_t most = query_port(domain.context, port).max_msg_sz) {
      can.max_msg_sz = std::min(can.max_msg_sz, most);
    }
  }
  return can;
}

SocketAddress source_address_for(const SocketAddress& peer) {
  if (const std::optional<SocketAddress> source = routed_source(peer)) return *source;
  fail(Errc::unreachable, "no route leads to {}; check `ip route` and the RDMA links ({})", peer.host(),
       Sysfs().describe_links());
}

void bind_to_device(const CmId& id, const SocketAddress& local) {
  // On InfiniBand and RoCE, a loopback address would be a wildcard that takes remote peers.
  if (local.is_loopback() || local.is_wildcard()) {
    fail(Errc::no_device, "no RDMA device is behind {}; use an address of an RDMA link ({}), or the tcp transport",
         local.host(), Sysfs().describe_links());
  }
  if (core.rdma_bind_addr(id.get(), const_cast<sockaddr*>(local.get())) != 0) {
    const int number = errno;
    if (number == ENODEV || number == EADDRNOTAVAIL || number == ENOENT) throw no_device_behind(local);
    throw errno_error(fmt::format("use {} for RDMA", local.to_string()), number);
  }
  if (id->verbs == nullptr) throw no_device_behind(local);
  if (query_port(id->verbs, id->port_num).state != IBV_PORT_ACTIVE) {
    const std::vector<std::string> interfaces = Sysfs().interfaces_of(id->verbs->device->name, id->port_num);
    throw link_is_down(interfaces.empty() ? "INTERFACE" : interfaces.front(), local);
  }
}

}  // namespace longarm::fabric::verbs

std::vector<longarm::DeviceInfo> longarm::devices() {
  std::vector<DeviceInfo> usable;
  std::string fault;
  const auto list = fabric::verbs::list_devices();
  for (ibv_device** device = list.get(); *device != nullptr; ++device) {
    try {
      usable.push_back(fabric::verbs::describe_device(*device));
    } catch (const Error& error) {
      fault = error.what();
      log(LogLevel::debug, "skipping an RDMA device: {}", fault);
    }
  }
  if (usable.empty()) throw Error(Errc::no_device, fault);
  return usable;
}
