#include "base/topology.hpp"

#include <sched.h>

#include <algorithm>
#include <sstream>

#include <fmt/format.h>
#include <array>
#include <fstream>
#include "base/error.hpp"
#include "base/host.hpp"
#include "base/kernel_files.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm {

namespace {

/// Whether a bridge sends transfers between its devices up to the processor. Only root can read that.
bool redirects_by_acs(const std::filesystem::path& bridge) {
  constexpr std::uint32_t acs_capability = 0x000d;
  constexpr std::uint32_t redirects_requests = 1U << 18U;
  std::array<std::uint32_t, 1024> config{};
  std::ifstream(bridge / "config", std::ios::binary).read(reinterpret_cast<char*>(config.data()), sizeof config);
  std::size_t word = 256 / 4;  // The extended capabilities are a list that starts here.
  for (std::size_t steps = 0; word != 0 && word + 1 < config.size() && steps < config.size(); ++steps) {
    if ((config.at(word) & 0xffffU) == acs_capability) return (config.at(word + 1) & redirects_requests) != 0;
    word = config.at(word) >> 22U;
  }
  return false;
}

}  // namespace

DevicePlace DevicePlace::at(const std::filesystem::path& link) {
  std::error_code absent;
  DevicePlace place{std::filesystem::canonical(link, absent), std::nullopt};
  const std::optional<std::string> node = labelled_line(link / "numa_node", "");
  if (node && !node->starts_with('-')) place.numa_node = labelled_number(link / "numa_node", "");
  return place;
}

DevicePlace DevicePlace::of_interface(std::string_view name, const std::filesystem::path& interfaces) {
  const std::filesystem::path folder = interfaces / name.substr(0, name.find(':'));
  DevicePlace place = at(folder / "device");
  for (const std::string& entry : names_in(folder)) {
    if (place.path.empty() && entry.starts_with("lower_")) place = of_interface(entry.substr(6), interfaces);
  }
  return place;
}

DevicePlace DevicePlace::of_pci(std::string_view bus_id) { return at("/sys/bus/pci/devices/" + lower_case(bus_id)); }

unsigned DevicePlace::nearness(const DevicePlace& other) const {
  const auto common_end = std::mismatch(path.begin(), path.end(), other.path.begin(), other.path.end()).first;
  const auto shared_bridges = std::count_if(path.begin(), common_end, [](const std::filesystem::path& folder) {
    return folder.native().find(':') != std::string::npos;
  });
  return 2 * static_cast<unsigned>(shared_bridges) + (numa_node && numa_node == other.numa_node ? 1 : 0);
}

std::string DevicePlace::obstacle_to(const DevicePlace& other) const {
  if (path.empty() || other.path.empty()) return {};
  if (numa_node && other.numa_node && numa_node != other.numa_node) return "they are on different NUMA nodes";
  for (const DevicePlace* end : {this, &other}) {
    if (labelled_line(end->path / "iommu_group/type", "DMA"))
      return "the IOMMU translates their addresses; boot with iommu=pt";
    // The bridges from this end up to the one that both are behind.
    const std::string far = (end == this ? other : *this).path.string() + '/';
    for (auto bridge = end->path.parent_path(); bridge.has_relative_path() && !far.starts_with(bridge.string() + '/');
         bridge = bridge.parent_path()) {
      if (redirects_by_acs(bridge))
        return fmt::format("ACS is on at PCI bridge {}; turn it off", bridge.filename().string());
    }
  }
  return {};
}

void DevicePlace::move_thread_here() const {
  cpu_set_t allowed;
  cpu_set_t near;
  CPU_ZERO(&near);
  if (!numa_node || sched_getaffinity(0, sizeof allowed, &allowed) < 0) return;
  std::istringstream ranges(labelled_line(path / "local_cpulist", "").value_or(""));  // Such as 0-15,32-47.
  for (unsigned first = 0; ranges >> first; ranges.ignore()) {
    unsigned last = first;
    if (ranges.peek() == '-') ranges.ignore() >> last;
    for (unsigned core = first; core <= last && core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &allowed)) CPU_SET(core, &near);
    }
  }
  if (CPU_COUNT(&near) > 0 && sched_setaffinity(0, sizeof near, &near) < 0) {
    log(LogLevel::debug, "{}", errno_error("keep a thread near its card").what());
  }
}

}  // namespace longarm
