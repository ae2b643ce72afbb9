#include "base/topology.hpp"

#include <sched.h>

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/kernel_files.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace longarm {

DevicePlace DevicePlace::at(const std::filesystem::path& link) {
  std::error_code absent;
  DevicePlace place{std::filesystem::canonical(link, absent), std::nullopt};
  const std::optional<std::string> node = labelled_line(link / "numa_node", "");
  if (node && !node->starts_with('-')) place.numa_node = labelled_number(link / "numa_node", "");
  return place;
}

DevicePlace DevicePlace::of_interface(std::string_view name) {
  return at(std::filesystem::path("/sys/class/net") / name.substr(0, name.find(':')) / "device");
}

DevicePlace DevicePlace::of_pci(std::string_view bus_id) { return at("/sys/bus/pci/devices/" + lower_case(bus_id)); }

unsigned DevicePlace::nearness(const DevicePlace& other) const {
  const auto common_end = std::mismatch(path.begin(), path.end(), other.path.begin(), other.path.end()).first;
  const auto shared_bridges = std::count_if(path.begin(), common_end, [](const std::filesystem::path& folder) {
    return folder.native().find(':') != std::string::npos;
  });
  return 2 * static_cast<unsigned>(shared_bridges) + (numa_node && numa_node == other.numa_node ? 1 : 0);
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
